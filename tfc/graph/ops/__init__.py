"""The `Ops` mixin. Its type stub is written by tools/generate_op_stubs.py."""

from tfc.graph.ops.methods import OpMethods


class Ops(OpMethods):
    """Every op of the loaded libtensorflow as a snake_case method: Conv2D is `conv2d`.

    A method takes the op's inputs, then its required attributes, then optional ones and `name` by
    keyword. It returns an `Output`, a list of them, a named tuple where the op has several
    outputs, or the `Operation` where it has none.
    """
