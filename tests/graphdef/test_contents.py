"""Large constants found in a graph's bytes, against protobuf's own parser."""

import sys

import numpy as np
import pytest

import tfc
from tests.support import Case
from tfc.capi import protos
from tfc.graphdef.contents import large_contents


def parsed(data):
    nodes = (x for x in protos.GraphDef.FromString(data).node if "value" in x.attr)
    found = {node.name: node.attr["value"].tensor.tensor_content for node in nodes}
    return {name: content for name, content in found.items() if len(content) >= 2**16}


def field(number, data):
    size, head = len(data), [number << 3 | 2]
    while size > 127:
        head, size = [*head, size & 127 | 128], size >> 7
    return bytes([*head, size]) + data


def constant(rng, name):
    g = tfc.Graph()
    g.constant(rng.random(2**14, "f"), name=name)
    return g.to_graph_def().node[0].SerializeToString()


def test_a_real_graph():
    data = Case("portrait_deeplab").path.read_bytes()
    found, expected = large_contents(data), parsed(data)
    assert len(expected) > 5 and {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("extra", [b"", b"\xf8\x07\x96\x01", b"\xfd\x07abcd", b"\xf9\x07abcdefgh"])
def test_unknown_and_repeated_fields_mean_what_they_do_to_protobuf(rng, extra):
    data = extra + field(1, constant(rng, "a") + extra + constant(rng, "b")) + extra
    assert large_contents(data) == parsed(data) and list(parsed(data)) == ["b"]


def test_a_group_leaves_the_constants_to_protobuf(rng):
    data = field(1, constant(rng, "a") + b"\xfb\x07" + constant(rng, "b") + b"\xfc\x07")
    assert large_contents(data) == {} and list(parsed(data)) == ["a"]


@pytest.mark.parametrize("tail", ["lowered", "libtensorflow"])
def test_a_model_keeps_no_view_of_its_file(rng, tail):
    g, weights = tfc.Graph(), rng.random((256, 256), "f")
    x = g.placeholder(tfc.float32, (None, 256), name="odd")
    g.identity(x @ weights if tail == "lowered" else g.atan2(x, weights), name="y")
    data = g.to_bytes()
    before = sys.getrefcount(data)
    with tfc.load(data) as model:
        assert sys.getrefcount(data) == before
        x = rng.random((1, 256), "f")
        expected = x @ weights if tail == "lowered" else np.arctan2(x, weights)
        np.testing.assert_allclose(model(x), expected, 1e-4)
