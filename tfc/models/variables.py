"""A loaded model's variables: which there are, in what order, and which its file would train."""

from __future__ import annotations

from collections.abc import Mapping

from tfc.capi import protos
from tfc.checkpoint.values import HELPER_SCOPE
from tfc.graph.graph import Graph
from tfc.graph.imported_variables import variable_of
from tfc.graph.operation import Operation
from tfc.graph.variable import Variable
from tfc.graphdef import kinds
from tfc.graphdef.names import node_name


def loaded_variables(
    graph: Graph, meta_graph: protos.Message | None, weights: Mapping[str, bool] | None = None
) -> list[Variable]:
    """Return the variables that came with `graph`, in the order in which the model lists them.

    `weights` is the `Source`'s list, for a kind of file that has one.
    """
    added = {variable.name for variable in graph.variables}
    operations = graph.operations
    own = {
        op.name: op
        for op in operations
        if op.type in kinds.VARIABLES and op.name not in added
        if not op.name.startswith(HELPER_SCOPE)
    }
    stated = dict(weights or {})
    if meta_graph is not None and own and not stated:
        stated = _by_objects(operations, own, meta_graph.object_graph_def)
        stated = stated or _by_collections(meta_graph.collection_def)
    listed = [variable_of(own[name], flag) for name, flag in stated.items() if name in own]
    default = False if stated else None
    return listed + [variable_of(op, default) for name, op in own.items() if name not in stated]


def _by_collections(collections: protos.Message) -> dict[str, bool]:
    """TensorFlow 1 keeps lists of VariableDefs, and the oldest files lists of names."""

    def names(key: str) -> list[str]:
        if key not in collections:
            return []
        records = (protos.parse(protos.VariableDef, x) for x in collections[key].bytes_list.value)
        listed = [*(record.variable_name for record in records), *collections[key].node_list.value]
        return list(map(node_name, listed))

    trained = dict.fromkeys(names("trainable_variables"), True)
    return dict.fromkeys(names("variables"), False) | trained


def _by_objects(
    operations: list[Operation], own: dict[str, Operation], objects: protos.Message
) -> dict[str, bool]:
    """TensorFlow 2 describes each variable as an object, and does not name its op.

    Names may repeat, so they count only for what no call ties to an object.
    """
    saved = {i: node.variable for i, node in enumerate(objects.nodes) if node.HasField("variable")}
    ops: dict[int, str] = {}
    for op in operations if saved else ():
        if op.type in kinds.CALLS and (name := op.get_attr("f")) in objects.concrete_functions:
            bound = objects.concrete_functions[name].bound_inputs
            for index, x in zip(reversed(bound), reversed(op.inputs), strict=False):
                if index in saved and x.operation.name in own:
                    ops[index] = x.operation.name
    unclaimed = own.keys() - ops.values()
    for index, variable in saved.items():
        if index not in ops and variable.name in unclaimed:
            unclaimed.remove(ops.setdefault(index, variable.name))
    flags = {index: variable.trainable for index, variable in saved.items()}
    listed, trained = (_listed_by_root(objects, x) for x in ("variables", "trainable_variables"))
    if listed is not None and trained is not None:  # A layer was frozen, not its variables.
        flags = dict.fromkeys([*listed, *saved], False) | dict.fromkeys(trained, True)
    return {ops[index]: flag for index, flag in flags.items() if index in ops}


def _listed_by_root(objects: protos.Message, name: str) -> list[int] | None:
    """Return the objects in a list that a Keras model has."""
    for child in objects.nodes[0].children if objects.nodes else ():
        if child.local_name == name and 0 <= child.node_id < len(objects.nodes):
            return [item.node_id for item in objects.nodes[child.node_id].children]
    return None
