"""A user's program passes `mypy --strict`, with the types that it would expect."""

import pytest

from tests.support import ROOT, run_process

PROGRAM = """
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from typing_extensions import assert_type

import tfc
from tfc import Output, TensorHandle

Array = npt.NDArray[Any]

class State(NamedTuple):
    i: Output
    h: Output

g = tfc.Graph()
x = g.placeholder(tfc.float32, (None, 8, 8, 3))
w = g.variable(1.0)
y = g.relu(x * w)
session, feeds = tfc.Session(g), {x: np.ones((1, 8, 8, 3))}

assert_type(session.run(y, feeds), Array)
assert_type(session.run(w), Array)
assert_type(session.run("Relu:0", feeds, timeout=1), Array)
session.run(g.initializer())
assert_type(session.run([x, y], feeds), list[Array])
assert_type(session.run([w, y], feeds), list[Array])
assert_type(session.run(g.variables), list[Array])
assert_type(session.run((y, w.assign(2.0)), feeds), tuple[Array, None])
assert_type(session.run({"y": y}, feeds), dict[str, Array])
loss, _ = session.run([y, w.assign(2.0)], feeds)
print(loss.sum(), session.run(g.top_kv2(y, 1), feeds).values)

dx = g.add_gradients(y, x)
assert_type(dx, Output | None)
assert_type(session.run(dx, feeds), Array | None)
assert_type(g.add_gradients(y, [x, w]), list[Output | None])
assert_type(g.add_gradients(y, g.trainable_variables), list[Output | None])
assert_type(g.add_gradients(y, {"w": w}), dict[str, Output | None])

assert_type(g.while_loop(lambda i: i < 3, lambda i: i + 1, 0, name="count"), Output)
assert_type(g.while_loop(lambda i, h: i < 3, lambda i, h: (i, h), (0, x)), tuple[Output, Output])
assert_type(g.while_loop(lambda i, h: i < 3, lambda i, h: [i + 1, h], [0, x]), list[Output])
print(g.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, h), State(g.constant(0), x)).h)

pixels = np.zeros((8, 8, 3), np.uint8)
handle = tfc.eager.relu(TensorHandle(pixels, tfc.float32))
assert_type(handle, TensorHandle)
assert_type(tfc.eager.top_kv2(handle, 1).indices, TensorHandle)
assert_type(tfc.image.resize(x, (4, 4), like="pillow", fit="pad"), Output)
assert_type(tfc.image.resize(pixels, (4, 4)), Array)
assert_type(tfc.image.resize([pixels, pixels], (4, 4)), Array)
assert_type(tfc.image.resize(pixels, like="onnx", scales=0.5), Array)
assert_type(tfc.image.resize(handle, (4, 4)), TensorHandle)
assert_type(tfc.image.resize_3d(x[None], (4, 4, 4)), Output)
assert_type(tfc.nn.lrn(pixels, tfc.nn.LRNConfig()), Array)

# Strict mypy reports an ignore that is not needed, so these must be errors.
session.run(y, feeds).no_such_method()  # type: ignore[attr-defined]
tfc.eager.no_such_op(handle)  # type: ignore[attr-defined]
tfc.image.resize(pixels, (4, 4), fits="pad")  # type: ignore[call-overload]
"""


def test_a_user_s_program(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    arguments = "--strict", "--follow-imports=silent", "--config-file=", "program.py"
    run_process("-m", "mypy", *arguments, env={"MYPYPATH": str(ROOT)}, cwd=tmp_path, timeout=600)
