"""The families of keras.applications. Each takes seconds, so most run only on request."""

import os

import numpy as np
import pytest

from tests.formats.keras.comparing import compare, values

ALWAYS = ["MobileNetV3Small"]
ON_REQUEST = [
    "ConvNeXtTiny",
    "DenseNet121",
    "EfficientNetB0",
    "EfficientNetV2B0",
    "InceptionResNetV2",
    "InceptionV3",
    "MobileNet",
    "MobileNetV2",
    "NASNetMobile",
    "RegNetY002",
    "ResNet50",
    "ResNet50V2",
    "ResNetRS50",
    "VGG16",
    "Xception",
]


@pytest.mark.parametrize("name", ALWAYS + ON_REQUEST * ("TFC_TEST_APPLICATIONS" in os.environ))
def test_family(keras, tmp_path, name):
    if not hasattr(keras.applications, name):
        pytest.skip(f"this Keras has no {name}")
    keras.utils.set_random_seed(0)
    build = getattr(keras.applications, name)
    model = build(weights=None, include_top=False, input_shape=(75, 75, 3), pooling="avg")
    x = 100 * abs(values(2, 75, 75, 3))
    expected = np.asarray(model(x))
    scale = abs(expected).max()  # Untrained, some of them give very small numbers.
    assert scale > 0
    compare(model, tmp_path, x, formats=["keras", "h5"], expected=expected, atol=1e-3 * scale)
