"""Which tensors of a TensorFlow 1 graph belong to a loop or a branch, and so cannot be fetched."""

from __future__ import annotations

from typing import TypeAlias

from tfc.graphdef import kinds, messages
from tfc.graphdef.messages import Node, attribute
from tfc.graphdef.names import edge_to
from tfc.passes.optimize.network import Network

# The loops that a tensor is in, by name, and the branches, each a condition and its outcome.
_Context: TypeAlias = frozenset[tuple[str, int]]
_LOOP = -1


def framed_tensors(network: Network) -> set[str]:
    """Return their edges, with the control edges of the nodes that are inside."""
    contexts: dict[str, _Context] = {}
    for name, node in network.nodes.items() if network.has_frames else ():
        context = _context(network, node, contexts)
        contexts[f"^{name}"] = context
        is_branch = node.op in kinds.SWITCHES and network.source(node.input[1]).op != "LoopCond"  # type: ignore[union-attr]
        for index in range(len(messages.output_types(node))):
            contexts[edge_to(name, index)] = (
                context | {(node.input[1], index)} if is_branch else context
            )
    return {edge for edge, context in contexts.items() if context}


def _context(network: Network, node: Node, contexts: dict[str, _Context]) -> _Context:
    # A loop's way back is not there yet, and adds nothing.
    given = [contexts[edge] for edge in node.input if edge in contexts]
    context: _Context = frozenset().union(*given)
    loops = sorted(depth for _, depth in context if depth <= _LOOP)
    if node.op in kinds.ENTERS:
        return context | {(attribute(node, "frame_name"), _LOOP - len(loops))}
    if node.op in kinds.EXITS:
        return frozenset(one for one in context if one[1] not in loops[:1])
    if node.op in kinds.MERGES and given:
        apart = context - context.intersection(*given)
        if len(apart) == 2 and len({condition for condition, _ in apart}) == 1:
            return context - apart
    return context
