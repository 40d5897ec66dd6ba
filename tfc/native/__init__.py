"""Our own kernels, in C: resize, LRN and recurrent cells, from NumPy arrays to NumPy arrays."""
