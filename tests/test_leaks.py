"""Nothing stays behind: no heap memory, no thread and no file descriptor.

The C heap's own count is exact, unlike the resident size, so a leak of one small handle shows.
"""

import ctypes
import gc
import os
import re
import sys
import tempfile
import time
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pytest

import tfc
from tests.children import Child
from tests.compiling import shared_library
from tests.support import skip_unless_borrowing
from tfc.capi import lib, protos

_libc = ctypes.CDLL(None)
pytestmark = pytest.mark.skipif(not hasattr(_libc, "mallinfo2"), reason="needs glibc 2.33 or later")

# Python's objects go on the C heap too, and no thread keeps freed blocks to itself.
child = Child(env={"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"})
SMALLEST_BLOCK = 32
ROUNDS = 6
# Bytes that libtensorflow itself keeps, also when called with no tfc code between: a record of each
# run that it aborts or runs in part.
KEPT_BY_LIBRARY = {"PartialRun": 2 * 1024, "failing runs": 1024, "timed-out runs": 1024}
SMALL, LARGE = np.ones((1, 4), "f"), np.ones((20_000, 4), "f")


class Mallinfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def heap_bytes():
    _libc.mallinfo2.restype = Mallinfo
    counts = _libc.mallinfo2().counts
    mapped, allocated = counts[4], counts[7]
    return mapped + allocated


def in_use():
    # The interpreter's cache of attribute look-ups holds thousands of names before it is full.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    threads, files = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd"))
    return np.array([heap_bytes(), threads, files])


def leak_of(action, repeats, allowed=0):
    """Return what grows in every round of calls, if anything. A cache stops; a leak does not."""
    least = np.inf
    for _ in range(ROUNDS):
        before = in_use()
        for _ in range(repeats):
            action()
        time.sleep(0.01)  # TensorFlow's threads free the rest of a run after it has returned.
        least = np.minimum(least, (in_use() - before) / repeats)
        if (least < [allowed + SMALLEST_BLOCK / 2, 0.5, 0.5]).all():
            return None
    return "each call leaves {:.0f} bytes, {:.1f} threads and {:.1f} descriptors".format(*least)


def network():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 4), name="x")
    g.relu(g.mat_mul(x, np.eye(4, dtype="f")), name="y")
    g.check_numerics(x / 0.0, "infinite", name="failing")
    g.identity(g.placeholder(tfc.string, name="text"), name="echo")
    return g


class Fixtures:
    def __init__(self):
        self.graph = g = network()
        self.data = g.to_bytes()
        self.x, self.y = g["x:0"], g["y:0"]
        self.waiting = g.queue_dequeue_v2(g.fifo_queue_v2([tfc.int32]), [tfc.int32])
        self.store = g.variable(LARGE, name="v").assign(self.x)
        self.session = tfc.Session(g, whole_graph=True)
        self.session.run(g.initializer())
        self.folder = tempfile.TemporaryDirectory()
        self.checkpoint = tfc.train.save_checkpoint(self.session, f"{self.folder.name}/c")
        self.saved_model = f"{self.folder.name}/saved"
        tfc.export_saved_model(self.session, self.saved_model, {"x": self.x}, {"y": self.y})
        self.ops = protos.OpList(op=[{"name": "Twice"}])

    @cached_property
    def library(self):
        source = Path(self.folder.name, "empty.c")
        source.write_text("int nothing;")
        return shared_library(source, source.with_suffix(".so"))


fixtures = cache(Fixtures)


def failing(error, action, *arguments, **keywords):
    try:
        action(*arguments, **keywords)
    except error:
        return
    raise AssertionError(f"{action} did not raise")


def in_two_steps(f):
    run = f.session.partial_run(f.x, f.y)
    run.run(feeds={f.x: LARGE})
    run.run(f.y)
    return run


def looked_up(mapping, key):
    assert mapping[key] is not None
    return mapping


def used(context):
    """The handles are in a cycle, so that they are freed after the context, in any order."""
    cycle = [context, tfc.eager.neg(tfc.TensorHandle(SMALL, context=context))]
    cycle.append(cycle)
    return context


def through_a_variable():
    variable = tfc.eager.var_handle_op(tfc.float32, SMALL.shape)
    tfc.eager.assign_variable_op(variable, SMALL)
    return tfc.eager.read_variable_op(variable, tfc.float32)


def borrowing_handle():
    skip_unless_borrowing()
    return tfc.eager.from_dlpack(tfc.empty(64), copy=False)


def called(model):
    model(SMALL)
    return model


# For each class: how often to make one in a round, and how.
HANDLES = {
    "ApiDefMap": (100, lambda f: looked_up(tfc.ApiDefMap(f.ops), "Twice")),
    "Buffer": (200, lambda f: tfc.Buffer()),
    "CheckpointReader": (50, lambda f: looked_up(tfc.CheckpointReader(f.checkpoint), "v")),
    "Context": (10, lambda f: used(tfc.Context(threads=1))),
    "DeviceList": (200, lambda f: f.session.list_devices()),
    "Function": (30, lambda f: tfc.Function(lambda x: -x, [tfc.float32])),
    "Graph": (30, lambda f: network()),
    "ImportGraphDefOptions": (200, lambda f: tfc.ImportGraphDefOptions("a", {"x": f.x}, "y")),
    "ImportGraphDefResults": (50, lambda f: tfc.Graph().import_graph_def(f.data)),
    "Input": (200, lambda f: f.x.consumers[0]),
    "Library": (100, lambda f: tfc.Library(f.library)),
    "Operation": (100, lambda f: tfc.Graph().op("NoOp")),
    "OperationDescription": (200, lambda f: tfc.OperationDescription(f.graph, "Neg", "dropped")),
    "Output": (100, lambda f: tfc.Graph().constant(SMALL)),
    "PartialRun": (50, in_two_steps),
    "Session": (30, lambda f: tfc.Session(f.graph, threads=2)),
    "SessionOptions": (200, lambda f: tfc.SessionOptions(threads=2)),
    "Status": (200, lambda f: tfc.Status(3, "a message" * 9)),
    "Tensor": (200, lambda f: tfc.Tensor(SMALL)),
    "TensorHandle": (200, lambda f: tfc.TensorHandle(SMALL) + 1),
    "WhileParams": (50, lambda f: tfc.WhileParams(f.graph, [f.x])),
}
ACTIONS = {
    "small arrays": (200, lambda f: f.session.run(f.y, {f.x: SMALL})),
    "large arrays": (50, lambda f: f.session.run(f.y, {f.x: LARGE})),
    "borrowed arrays": (50, lambda f: f.session.run("x", {f.x: tfc.empty(LARGE.shape)})),
    "arrays that a variable keeps": (50, lambda f: f.session.run(f.store, {f.x: LARGE})),
    "views of closed tensors": (200, lambda f: (tfc.Tensor(SMALL).numpy(), tfc.Tensor(1).data())),
    "strings": (100, lambda f: f.session.run("echo", {"text": [b"s", b"large" * 999]})),
    "string tensors": (200, lambda f: tfc.Tensor([b"large" * 999]).numpy()),
    "prepared calls": (50, lambda f: f.session.prepare([f.x], f.y)(SMALL)),
    "profiles": (50, lambda f: f.session.profile(f.y, {f.x: SMALL})),
    "attributes": (100, lambda f: f.graph["MatMul"].inputs[1].operation.attrs),
    "failing runs": (100, lambda f: failing(tfc.Error, f.session.run, "failing", {f.x: LARGE})),
    "refused feeds": (100, lambda f: failing(ValueError, f.session.run, f.y, {f.x: [1]})),
    "timed-out runs": (50, lambda f: failing(TimeoutError, f.session.run, f.waiting, timeout=1e-3)),
    "failing imports": (100, lambda f: failing(ValueError, tfc.Graph().import_graph_def, b"\xff")),
    "failing ops": (50, lambda f: failing(ValueError, network().mat_mul, SMALL, SMALL)),
    "failing loads": (30, lambda f: failing(KeyError, tfc.load, f.data, "x", "absent")),
    "eager ops": (200, lambda f: tfc.eager.top_kv2(SMALL, 2).values.numpy()),
    "eager strings": (100, lambda f: repr(tfc.eager.string_join([[b"large" * 999], ["s"]]))),
    "eager variables": (100, lambda f: through_a_variable()),
    "failing eager ops": (100, lambda f: failing(ValueError, tfc.eager.mat_mul, SMALL, SMALL)),
    "unused capsules": (200, lambda f: tfc.TensorHandle(SMALL).__dlpack__()),
    "lent handles": (200, lambda f: np.from_dlpack(tfc.TensorHandle(SMALL))),
    "borrowing handles": (200, lambda f: borrowing_handle()),
    "copying handles": (200, lambda f: tfc.eager.from_dlpack(tfc.empty(64)[1::2])),
    "graph files": (20, lambda f: called(tfc.load(f.data, "x", "y")).close()),
    "saved models": (20, lambda f: called(tfc.load(f.saved_model)).close()),
}


def test_every_handle_class_is_covered():
    offered = {name: getattr(tfc, name) for name in tfc.__all__}
    classes = {n for n, x in offered.items() if isinstance(x, type) and issubclass(x, tfc.Pointer)}
    # A server cannot be freed: libtensorflow aborts.
    assert classes - {"Pointer", "Server"} == HANDLES.keys()


@child
def test_the_detector_finds_planted_leaks():
    # The heap hands out a block of 48 bytes whole, since the rest would be too small to use.
    found = re.search(r"(\d+) bytes", leak_of(lib.TF_NewBuffer, 200))
    assert int(found[1]) == pytest.approx(SMALLEST_BLOCK, abs=SMALLEST_BLOCK / 2)
    kept = []
    assert leak_of(lambda: kept.append(tfc.Status()), 200)
    assert "1.0 descriptors" in leak_of(lambda: kept.append(os.dup(0)), 10)
    for descriptor in kept[-10 * ROUNDS :]:
        os.close(descriptor)


@pytest.mark.parametrize("name", HANDLES)
@child
def test_a_handle_is_freed_when_closed_or_dropped(name):
    (repeats, make), f = HANDLES[name], fixtures()
    assert isinstance(make(f), getattr(tfc, name))
    leak = leak_of(lambda: (make(f).close(), make(f)), repeats, KEPT_BY_LIBRARY.get(name, 0))
    assert leak is None, leak


@pytest.mark.parametrize("name", ACTIONS)
@child
def test_nothing_is_left_by(name):
    (repeats, action), f = ACTIONS[name], fixtures()
    leak = leak_of(lambda: action(f), repeats, KEPT_BY_LIBRARY.get(name, 0))
    assert leak is None, leak


@child
def test_closing_frees_a_model_without_the_garbage_collector():
    g = tfc.Graph()
    g.add_v2(g.placeholder(tfc.float32, (1, 4), name="x"), np.ones((1_000_000, 4), "f"), name="y")
    data = g.to_bytes()
    called(tfc.load(data)).close()
    before = in_use()[0]
    gc.disable()
    try:
        model = called(tfc.load(data))
        model.close()
        time.sleep(0.2)
        assert heap_bytes() - before < len(data) / 2
    finally:
        gc.enable()
