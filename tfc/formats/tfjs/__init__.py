"""TensorFlow.js files: the weights of any of them, and the graph of a graph model."""
