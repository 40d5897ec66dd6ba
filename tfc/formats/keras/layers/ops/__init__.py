"""Functions that a model calls between its layers: those of `keras.ops` and of TensorFlow."""
