"""The public names and signatures are a promise."""

import tfc
from tests.support import ROOT
from tools import public_api


def test_names_and_signatures_are_pinned():
    """After a compatible addition, run `python -m tools.public_api > tests/public_api.txt`."""
    assert public_api.pinned_lines() == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_documented_attributes_exist(g):
    """These live on instances, where the pinned list cannot see them."""
    x, w = g.placeholder(tfc.float32, name="x"), g.variable(1.0)
    model = tfc.load(g.to_bytes(), outputs=x.name)
    for owner, names in (
        (model, "graph inputs outputs repairs session signature tags"),
        (model.session, "graph meta_graph"),
        (w, "initial_value initializer resource trainable"),
        (x, "index operation"),
        (x.dtype, "code name"),
    ):
        assert [name for name in names.split() if not hasattr(owner, name)] == []


def test_every_public_function_and_class_is_documented():
    assert [e.name for e in public_api.entries() if e.signature and not e.doc] == []


def test_handles_derive_from_pointer():
    names = """ApiDefMap Buffer CheckpointReader DeviceList Function Graph ImportGraphDefOptions
        ImportGraphDefResults Input Library Operation OperationDescription Output Server Session
        SessionOptions Status Tensor WhileParams"""
    for name in names.split():
        kind = getattr(tfc, name)
        assert issubclass(kind, tfc.Pointer) and not hasattr(kind, "__del__"), name
