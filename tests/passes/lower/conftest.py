import pytest

from tfc.lite import interpreter


@pytest.fixture(autouse=True)
def packed_weights(monkeypatch):
    """Small models go through a file of packed weights too, as real ones do."""
    monkeypatch.setattr(interpreter, "LEAST_SHARED_BYTES", 0)
