"""Categories, vocabularies and text against Keras."""

import pickle

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import (
    compare,
    import_keras,
    run,
    save,
    seed_weights,
    values,
)
from tests.support import python_tensorflow

TEXTS = np.array(
    [["The cat, the DOG; and a bird!"], [""], ["  café \t au-lait's cat\n"], ["dog dog dog"]],
    object,
)
WORDS = np.array([["cat", "", "emu"], ["dog", "yak", "cat"]], object)
NUMBERS = np.array([[3, 0, 12], [-7, 3, 40]], np.int64)


def check(keras, folder, function, *feeds, **options):
    """These layers learn their weights by `adapt`, so none is seeded."""
    model = built(keras, function, *feeds)
    compare(model, folder, *feeds, **options)


def built(keras, function, *feeds):
    kinds = ["string" if feed.dtype == object else feed.dtype.name for feed in feeds]
    inputs = [keras.Input(f.shape[1:], dtype=kind) for f, kind in zip(feeds, kinds, strict=True)]
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))


def adapted(layer, data):
    layer.adapt(data.astype(str) if data.dtype == object else data)
    return layer


def test_categories(keras, tmp_path):
    layers = keras.layers

    def function(ids, one, x, words):
        return [
            layers.CategoryEncoding(5, "multi_hot")(ids),
            layers.CategoryEncoding(5, "count")(ids),
            layers.CategoryEncoding(5, "count")(ids, count_weights=x),
            layers.CategoryEncoding(5, "one_hot")(one),
            layers.Discretization([-0.5, 0.0, 1.0])(x),
            layers.Discretization([1.0, 3.0], output_mode="count")(ids),
            layers.Hashing(7)(words),
            layers.Hashing(7, mask_value="", salt=[3, 9])(words),
            layers.Hashing(4, mask_value=0, salt=5, output_mode="multi_hot")(ids),
            layers.HashedCrossing(11)((one, words[:, :1])),
            layers.HashedCrossing(5, output_mode="one_hot")((one, one)),
        ]

    ids = np.array([[1, 1, 4], [0, 3, 2]], np.int64)
    check(keras, tmp_path, function, ids, ids[:, 2:], values(2, 3), WORDS)


def test_learnt_bins(keras, tmp_path):
    layer = adapted(keras.layers.Discretization(num_bins=6), values(300, 1))
    check(keras, tmp_path, layer, values(40, 3, seed=1))


def test_lookups_with_a_given_vocabulary(keras, tmp_path):
    strings, integers = keras.layers.StringLookup, keras.layers.IntegerLookup
    animals, numbers = ["dog", "cat", "ant"], [12, 3, 5]

    def function(words, ids):
        found = strings(vocabulary=animals, mask_token="", num_oov_indices=3)(words)
        return [
            found,
            strings(vocabulary=["[UNK]", *animals])(words),
            strings(vocabulary=animals, invert=True, mask_token="", oov_token="?")(found),
            strings(vocabulary=animals, output_mode="count", mask_token="")(words),
            strings(vocabulary=animals, output_mode="one_hot")(words[:, :1]),
            strings(vocabulary=animals, output_mode="tf_idf", idf_weights=[0.5, 1.0, 3.0])(words),
            integers(vocabulary=numbers, num_oov_indices=2, mask_token=0)(ids),
            integers(vocabulary=numbers, invert=True)(ids),
            integers(6, vocabulary=numbers, output_mode="multi_hot", pad_to_max_tokens=True)(ids),
        ]

    check(keras, tmp_path, function, WORDS, NUMBERS)


def test_hashed_buckets_of_keras_3(keras3, tmp_path):
    pytest.importorskip("keras", "3.15")
    options = {"vocabulary": [12], "num_oov_indices": 5, "oov_method": "farmhash"}
    made = [keras3.layers.IntegerLookup(**options, salt=salt) for salt in (None, 7)]
    check(keras3, tmp_path, lambda x: [layer(x) for layer in made], NUMBERS)


def test_learnt_vocabularies(keras, tmp_path):
    layers = keras.layers

    def function(words, ids):
        return [
            adapted(layers.StringLookup(mask_token=""), WORDS[:1])(words),
            adapted(layers.StringLookup(output_mode="tf_idf"), WORDS[1:])(words),
            adapted(layers.IntegerLookup(output_mode="count", num_oov_indices=2), NUMBERS[:1])(ids),
        ]

    check(keras, tmp_path, function, WORDS, NUMBERS, formats=["keras"])


def test_text(keras, tmp_path):
    def function(x):
        options = [
            {},
            {"max_tokens": 5, "output_sequence_length": 4},
            {"ngrams": 2, "output_mode": "tf_idf"},
            {"ngrams": (1, 3), "output_mode": "count", "standardize": "lower"},
            {"output_mode": "multi_hot", "max_tokens": 30, "pad_to_max_tokens": True},
            {"split": "character", "standardize": None, "output_sequence_length": 40},
            {"split": None, "standardize": "strip_punctuation", "output_sequence_length": 2},
        ]
        made = [adapted(keras.layers.TextVectorization(**o), TEXTS[[0, 3]]) for o in options]
        made.append(keras.layers.TextVectorization(vocabulary=["café", "aulaits"]))
        return [layer(x) for layer in made]

    check(keras, tmp_path, function, TEXTS, formats=["keras"])


def test_a_line_break_may_be_a_token(keras3, tmp_path):
    layer = keras3.layers.TextVectorization(split="character", standardize=None)
    check(keras3, tmp_path, adapted(layer, TEXTS), TEXTS, formats=["keras"])


def test_a_vocabulary_survives_freezing_export_and_pickling(keras3, tmp_path):
    model = built(keras3, adapted(keras3.layers.TextVectorization(), TEXTS), TEXTS)
    path, expected = save(model, tmp_path, "keras"), np.asarray(model(TEXTS))
    (tmp_path / "frozen.pb").write_bytes(tfc.freeze(path))
    with tfc.load(path) as loaded:
        tfc.export_saved_model(loaded, tmp_path / "exported")
        with pickle.loads(pickle.dumps(loaded)) as copy:
            np.testing.assert_array_equal(copy(TEXTS), expected)
    for name in ("frozen.pb", "exported"):
        np.testing.assert_array_equal(run(tmp_path / name, TEXTS)[0], expected)


def test_a_standardizer_of_the_user_s_comes_from_custom_layers(keras3, tmp_path):
    def shout(x):
        return pytest.importorskip("tensorflow").strings.upper(x)

    layer = keras3.layers.TextVectorization(standardize=shout, vocabulary=["DOG", "THE"])
    model = built(keras3, layer, TEXTS)
    path = save(model, tmp_path, "keras")
    with pytest.raises(tfc.ModelFormatError, match=r"custom_layers=\{'shout'"):
        tfc.load(path)
    mine = {"shout": lambda x, config, weights: x.graph.string_upper(x)}
    np.testing.assert_array_equal(run(path, TEXTS, custom_layers=mine)[0], model(TEXTS))


def test_what_has_no_index_is_an_error(keras3, tmp_path):
    layer = keras3.layers.StringLookup(vocabulary=["cat", "dog"], num_oov_indices=0)
    path = save(built(keras3, layer, WORDS), tmp_path, "keras")
    assert run(path, [["dog", "cat", "cat"]])[0].tolist() == [[1, 0, 0]]
    with pytest.raises(tfc.InvalidArgumentError, match=r"outside its vocabulary.*emu"):
        run(path, WORDS)


def test_a_vocabulary_that_the_file_lacks_is_an_error(keras3, tmp_path):
    model = built(keras3, adapted(keras3.layers.StringLookup(), WORDS), WORDS)
    with pytest.raises(tfc.ModelFormatError, match="no vocabulary in the file"):
        tfc.load(save(model, tmp_path, "h5"))


@pytest.mark.filterwarnings("ignore")
def test_feature_columns(tmp_path):
    keras, tf = import_keras("tf_keras"), python_tensorflow()
    columns = tf.feature_column
    age, size = columns.numeric_column("age"), columns.numeric_column("size", (2,))
    decade = columns.bucketized_column(age, [10, 20, 30])
    pet = columns.categorical_column_with_vocabulary_list("pets", ["cat", "dog"], num_oov_buckets=3)
    floor = columns.categorical_column_with_vocabulary_list("floor", [7, 3])
    layer = keras.layers.DenseFeatures(
        [
            size,
            decade,
            columns.bucketized_column(size, [0, 1]),
            columns.indicator_column(pet),
            columns.indicator_column(floor),
            columns.indicator_column(columns.crossed_column([decade, "pets", floor], 11)),
            columns.embedding_column(pet, 3, "sqrtn", max_norm=0.5),
            columns.embedding_column(columns.categorical_column_with_hash_bucket("town", 9), 2),
            columns.embedding_column(columns.categorical_column_with_identity("floor", 5, 1), 2),
        ]
    )
    feeds = {
        "age": np.float32([[5], [20], [44]]),
        "floor": np.int64([[3], [7], [4]]),
        "pets": np.array([["cat", "emu"], ["", ""], ["dog", "dog"]], object),
        "size": np.float32([[-1, 0.5], [0, 2], [1, 1]]),
        "town": np.array([["Oslo"], ["Lima"], [""]], object),
    }
    inputs = {
        key: keras.Input(
            x.shape[1:], name=key, dtype="string" if x.dtype == object else x.dtype.name
        )
        for key, x in feeds.items()
    }
    model = seed_weights(keras.Model(inputs, layer(inputs)))
    expected = model({key: tf.constant(x) for key, x in feeds.items()})
    compare(model, tmp_path, *feeds.values(), expected=expected, formats=("h5", "json"))


def test_random_fourier_features(tmp_path):
    keras = import_keras("tf_keras")
    check(
        keras, tmp_path, keras.layers.experimental.RandomFourierFeatures(5), values(2, 3), atol=1e-4
    )


def test_a_vocabulary_that_is_not_utf_8_is_not_guessed(keras3, tmp_path):
    words = np.array([["Москва"], ["Москва"], ["cat"]], object)
    model = built(keras3, adapted(keras3.layers.StringLookup(), words), words)
    model.save(tmp_path / "net", zipped=False)
    (path,) = (tmp_path / "net").rglob("vocabulary.txt")
    text = path.read_text("utf-8")
    path.write_text(text, "utf-8-sig")
    assert run(tmp_path / "net", words)[0].tolist() == [[1], [1], [2]]
    path.write_text(text, "cp1251")
    with pytest.raises(tfc.ModelFormatError, match=r"not valid UTF-8.*Convert"):
        tfc.load(tmp_path / "net")
