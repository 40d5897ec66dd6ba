import pytest

from tests.formats.keras.comparing import PACKAGES, import_keras


@pytest.fixture(params=PACKAGES)
def keras(request):
    """Keras 3, then Keras 2."""
    return import_keras(request.param)


@pytest.fixture
def keras3():
    return import_keras("keras")


@pytest.fixture
def keras2():
    return import_keras("tf_keras")
