"""Layers whose class takes no `**kwargs`, so that a Sequential saves them without names."""

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import FORMATS, run, save, seed_weights, values

X = values(2, 3, 4)


@pytest.fixture
def classes(keras):
    class ResBlock(keras.layers.Layer):
        def __init__(self, units, label=None):
            super().__init__(name=label)
            self.up = keras.layers.Dense(units, name="up")
            self.norm = keras.layers.BatchNormalization(name="norm")

        def call(self, x):
            return x + self.norm(self.up(x))

    class Gain(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(4,))

        def call(self, x):
            return x * self.gain + 1

        def get_config(self):
            return {}

    class Twice(keras.layers.Layer):
        def __init__(self):
            super().__init__()

        def call(self, x):
            return x * 2

    return lambda label=None: ResBlock(4, label), Gain, Twice


def res_block(x, config, weights):
    y = weights.layer("up", "Dense", units=config["units"])(x)
    return x + weights.layer("norm", "BatchNormalization")(y)


CUSTOM = {
    "ResBlock": res_block,
    "Gain": lambda x, config, weights: x * weights[""][0] + 1,
    "Twice": lambda x, config, weights: x * 2,
}


def row(keras, *layers):
    return keras.Sequential([keras.Input(X.shape[1:]), *layers])


def chain(keras, *layers):
    y = x = keras.Input(X.shape[1:])
    for layer in layers:
        y = layer(y)
    return keras.Model(x, y)


def check(model, path, **arguments):
    (result,) = run(path, X, custom_layers=CUSTOM, **arguments)
    np.testing.assert_allclose(result, model(X), rtol=1e-4, atol=1e-4, err_msg=path.name)


def check_each(model, folder, formats=FORMATS):
    model(X)  # Keras 3 builds what is in a wrapper's block only now.
    seed_weights(model)
    for form in formats:
        check(model, save(model, folder, form))


def test_in_a_row(keras, classes, tmp_path):
    block, gain, twice = classes
    late, dense = block(), keras.layers.Dense(4, name="ResBlock_1")
    check_each(row(keras, block()), tmp_path)
    steps = [block("mine"), twice(), gain(), dense, block(), twice(), late, gain()]
    late.trainable = False
    check_each(row(keras, *steps), tmp_path)
    with tfc.load(tmp_path / "h5" / "net.h5", custom_layers=CUSTOM, outputs="ResBlock_2") as model:
        np.testing.assert_allclose(model(X), row(keras, *steps[:5])(X), atol=1e-4)


def test_in_inner_models(keras, classes, tmp_path):
    block, gain, twice = classes
    namesake = keras.layers.Dense(4, name="up")  # Of the blocks' own sublayer.
    inner = row(keras, block(), twice(), namesake, gain(), block(), gain())
    deep = row(keras, block(), row(keras, block(), block()), chain(keras, block()), block())
    check_each(row(keras, block(), inner, deep), tmp_path)
    check_each(chain(keras, inner, block()), tmp_path)


def test_in_wrappers(keras, classes, tmp_path):
    (block, gain, _), each = classes, keras.layers.TimeDistributed
    inner = row(keras, each(block()), block(), each(gain()), each(block()))
    steps = keras.Sequential([keras.Input((4,)), block(), block()])
    check_each(row(keras, each(block()), each(gain()), inner, each(steps)), tmp_path)


def test_the_weights_of_another_instance(keras, classes, tmp_path):
    block, gain, twice = classes
    first, second = (
        row(keras, block(), twice(), keras.layers.Dense(4), block(), row(keras, gain(), gain()))
        for _ in range(2)
    )
    (tmp_path / "other").mkdir()
    folder = save(seed_weights(second), tmp_path / "other", "json").parent
    for weights in (*folder.glob("*.h5"), save(second, tmp_path / "other", "h5")):
        for form in ("h5", "json"):
            check(second, save(first, tmp_path, form), checkpoint=weights)


def test_a_refusal_lists_the_block_s_weights(keras, classes, tmp_path):
    model = row(keras, keras.layers.Dense(4), classes[0]())
    with pytest.raises(tfc.ModelFormatError, match=r"weights are: weights\['up'\] \(\[4, 4\]"):
        tfc.load(save(model, tmp_path, "h5"))


def test_an_inner_model_in_hdf5_whose_order_is_in_doubt(keras, classes, tmp_path):
    block = classes[0]
    first, second, frozen = block(), block(), block()
    frozen.trainable = False
    doubtful = [[second, first], [block("a"), block("b")]]
    if keras.__name__ == "keras":  # It saves which layers are frozen.
        check_each(row(keras, row(keras, frozen, block())), tmp_path)
    else:
        doubtful.append([frozen, block()])
    for steps in doubtful:
        model = row(keras, row(keras, *steps))
        check_each(model, tmp_path, ["keras"])
        with pytest.raises(
            tfc.ModelFormatError, match=r"ResBlock layers .* without names.*\.keras"
        ):
            tfc.load(save(model, tmp_path, "h5"), custom_layers=CUSTOM)


def test_weights_of_another_number_of_layers_are_refused(keras, classes, tmp_path):
    _, gain, twice = classes
    weights = save(row(keras, gain(), gain(), twice()), tmp_path, "h5")
    path = save(row(keras, gain(), gain()), tmp_path, "keras")
    with pytest.raises(tfc.ModelFormatError, match="without names"):
        tfc.load(path, checkpoint=weights, custom_layers=CUSTOM)


def test_shared_layers_are_right_or_refused(keras, classes, tmp_path):
    a, b, c = (classes[1]() for _ in range(3))
    refusals = []
    for steps in (
        [b, row(keras, a, b)],
        [a, row(keras, a, b)],
        [a, b, row(keras, b, c)],
        [row(keras, a, b), b],
        [row(keras, c), chain(keras, a), row(keras, a, b)],
        [row(keras, a, b), chain(keras, c, b)],
        [a, b, keras.layers.TimeDistributed(b)],
    ):
        for form in FORMATS:
            try:
                check_each(row(keras, *steps), tmp_path, [form])
            except tfc.ModelFormatError as error:
                refusals.append((form, str(error)))
    assert len(refusals) < 14
    assert all(form != "h5" and "a name of its own" in text for form, text in refusals)
