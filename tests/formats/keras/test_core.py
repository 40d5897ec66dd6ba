"""Dense, embeddings and masks against Keras."""

from tests.formats.keras.comparing import check, values


def test_dense(keras, tmp_path):
    def function(x):
        first = keras.layers.Dense(4, activation="hard_sigmoid")(x)
        return keras.layers.Dense(2, use_bias=False)(first), keras.layers.Dense(3)(x)

    check(keras, tmp_path, function, values(2, 5, 3), shapes=[(None, 3)])
