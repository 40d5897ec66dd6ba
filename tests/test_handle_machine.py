"""Handles are made, used, closed and dropped in random order, from a fixed seed.

A use either gives the right answer or raises `ClosedError`, and only if something was closed.
"""

import gc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest

import tfc
from tests.children import Child

hypothesis = pytest.importorskip("hypothesis")
stateful = pytest.importorskip("hypothesis.stateful")
st = pytest.importorskip("hypothesis.strategies")

# glibc overwrites freed memory, so that a use after free gives a wrong answer or a crash.
child = Child(env={"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"})
PICK = st.integers(0, 63)


class Life:
    """Whether a handle has been closed. It holds no reference, so dropping is real."""

    closed = False


class Entry(NamedTuple):
    item: Any
    check: Callable[[Any], bool]
    life: Life
    needs: tuple[Life, ...]  # The handles whose closing may end this one's use.
    value: float


def is_full(array, value):
    return array.size > 0 and bool((array == value).all())


class Handles(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.entries = []

    def add(self, item, check, needs=(), value=0.0):
        same = (entry.life for entry in self.entries if entry.item is item)
        life = next(same, None) or Life()
        self.entries.append(Entry(item, check, life, (life, *needs), value))

    def derive(self, kind, pick, make):
        """Add what `make` builds from one of the entries of a kind."""
        found = [entry for entry in self.entries if isinstance(entry.item, kind)]
        if found:
            parent = found[pick % len(found)]
            self.attempt(parent, lambda: make(parent))

    def attempt(self, entry, action):
        try:
            action()
        except tfc.ClosedError:
            assert any(life.closed for life in entry.needs)

    @stateful.initialize()
    def begin(self):
        self.make_graph(1)
        self.from_graph(0, "session")

    @stateful.rule(value=st.integers(1, 9))
    def make_graph(self, value):
        g = tfc.Graph()
        g.add_v2(g.placeholder(tfc.float32, name="x"), np.float32(value), name="y")
        self.add(g, lambda g: "y" in g, value=value)

    @stateful.rule(value=st.integers(1, 9), size=st.sampled_from([3, 50_000]))
    def make_tensor(self, value, size):
        tensor = tfc.Tensor(np.full(size, value, "f"))
        self.add(tensor, lambda t: is_full(t.numpy(), value), value=value)

    @stateful.rule(kind=st.sampled_from(["status", "buffer", "options", "strings", "function"]))
    def make_other(self, kind):
        text = b"long enough to have memory of its own"
        if kind == "status":
            self.add(tfc.Status(3, "bad"), lambda s: s.message == "bad")
        elif kind == "buffer":
            self.add(tfc.Buffer(bytearray(text)), lambda b: bytes(b) == text)
        elif kind == "options":
            self.add(tfc.SessionOptions(threads=1), lambda o: bool(tfc.Session(tfc.Graph(), o)))
        elif kind == "strings":
            self.add(tfc.Tensor([text]).numpy(), lambda a: a.tolist() == [text])
        else:
            function = tfc.Function(lambda x: -x, [tfc.float32])
            self.add(function, lambda f: f(1.0, graph=tfc.Graph()).dtype == tfc.float32)

    @stateful.rule(pick=PICK, raw=st.booleans())
    def from_tensor(self, pick, raw):
        def make(parent):
            value = parent.value
            if raw:
                self.add(parent.item.data(), lambda b: is_full(np.frombuffer(b.view(), "f"), value))
            else:
                self.add(parent.item.numpy(), lambda a: is_full(a, value))

        self.derive(tfc.Tensor, pick, make)

    @stateful.rule(
        pick=PICK,
        kind=st.sampled_from(["session", "op", "output", "input", "import", "description"]),
    )
    def from_graph(self, pick, kind):
        def make(parent):
            g, value, needs = parent.item, parent.value, parent.needs
            if kind == "session":
                session = tfc.Session(g, threads=1, whole_graph=bool(pick % 2))
                self.add(session, lambda s: s.run("y", {"x": 1}) == value + 1, needs, value)
            elif kind == "op":
                self.add(g["y"], lambda op: op.inputs[0].name == "x:0", needs)
            elif kind == "output":
                self.add(g.neg(g["y:0"]), lambda y: y.shape is None and y.dtype == "float32", needs)
            elif kind == "input":
                self.add(tfc.Input(g["y"], 0), lambda i: i.source.name == "x:0", needs)
            elif kind == "import":
                options = tfc.ImportGraphDefOptions("copy", return_outputs="y")
                results = tfc.Graph().import_graph_def(g.to_bytes(), options)
                self.add(results, lambda r: r.return_outputs[0].name == "copy/y:0")
            else:
                description = tfc.OperationDescription(g, "Neg", "never_finished")
                self.add(description.add_input(g["x:0"]), lambda d: d.device == "", needs)

        self.derive(tfc.Graph, pick, make)

    @stateful.rule(pick=PICK, kind=st.sampled_from(["call", "result", "devices", "partial"]))
    def from_session(self, pick, kind):
        def make(parent):
            session, value = parent.item, parent.value
            if kind == "call":
                self.add(session.prepare("x", "y"), lambda f: f(2) == value + 2, parent.needs)
            elif kind == "result":
                result = session.run("y", {"x": np.zeros(50_000, "f")})
                self.add(result, lambda a: is_full(a, value))
            elif kind == "devices":
                self.add(session.list_devices(), lambda d: d[0].type == "CPU")
            elif not session._options.config.graph_options.place_pruned_graph:
                self.add(session.partial_run("x", "y"), lambda r: "1 feeds" in repr(r) or r.closed)

        self.derive(tfc.Session, pick, make)

    @stateful.rule(pick=PICK)
    def close(self, pick):
        def close(entry):
            entry.item.close()
            entry.life.closed = True
            assert entry.item.closed and "closed" in repr(entry.item)
            with pytest.raises(tfc.ClosedError):
                entry.item.handle  # noqa: B018

        self.derive(tfc.Pointer, pick, close)

    @stateful.rule(pick=PICK, collect=st.booleans())
    def drop(self, pick, collect):
        if self.entries:
            del self.entries[pick % len(self.entries)]
        if collect:
            gc.collect(1)

    @stateful.invariant()
    def everything_left_still_works(self):
        for entry in self.entries:
            self.attempt(entry, lambda entry=entry: self.verify(entry))

    def verify(self, entry):
        assert entry.check(entry.item), entry.item


@child
def test_handles_in_random_order():
    settings = hypothesis.settings(
        max_examples=60,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    stateful.run_state_machine_as_test(Handles, settings=settings)


def test_the_process_exits_cleanly_afterwards():
    assert child.stop() == 0
