"""The short way through a large graph finds what a look at each node does."""

import pytest

import tfc
from tfc.graph import gate
from tfc.graphdef.checks.survey import survey

DAMAGE = {
    "none": lambda node: None,
    "type": lambda node: setattr(node.attr["T"], "type", 77),
    "op": lambda node: setattr(node, "op", "Absent"),
    "attribute": lambda node: setattr(node.attr["novel"], "i", 1),
    "input": lambda node: node.input.append("absent"),
    "control input": lambda node: node.input.append("^absent"),
    "index": lambda node: node.input.append("x:one"),
    "both": lambda node: node.input.append("^x:0"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_same_faults_are_found(g, rng, damage):
    y = g.placeholder(tfc.float32, (None, 4), "x")
    for _ in range(60):
        with g.control_dependencies(y):
            y = g.top_kv2(g.tanh(y * y), 4).values
    graph_def = g.to_graph_def()
    graph_def.node.add(name="last", op="Identity", input=["TopKV2:1"]).attr["T"].type = 3
    for node in rng.choice([node.name for node in graph_def.node if node.op == "Tanh"], 3, False):
        DAMAGE[damage](next(each for each in graph_def.node if each.name == node))
    content = graph_def.SerializeToString()
    assert len(set(survey(content, len(graph_def.node)).forms)) < 20
    slow, fast = (gate.screen(graph_def, tfc.Graph, None, data) for data in (None, content))
    assert (fast.faults, fast.unknown_attributes) == (slow.faults, slow.unknown_attributes)
    assert len(fast.faults) + len(fast.unknown_attributes) == (0 if damage == "none" else 3)
    assert set(fast.op_types) == set(slow.op_types)
