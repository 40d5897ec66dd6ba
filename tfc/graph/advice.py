"""The cause and the way out, for errors of a run in which libtensorflow names neither."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tfc.graphdef import kinds, messages

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

# Each kind of op has its own status code and words for this, so only the words can tell.
_UNSET = re.compile(
    r"Resource [^/\s]*/(\S+)/N10tensorflow3VarE does not exist|Could not find variable (\S+)\."
    r"|Attempting to use uninitialized (?:value (\S+)|variables)|Invalid variable reference"
)


def for_run(text: str, graph: Graph) -> str:
    """Return a paragraph to put before the text of a run's error, or an empty string."""
    if found := _UNSET.search(text):
        name = next(filter(None, found.groups()), None)
        return (
            f"{f'the variable {name!r}' if name else 'a variable'} has not been initialised in "
            "this session. Run graph.initializer(), made after the last variable, or restore a "
            "checkpoint. minimize() adds variables: optimizer.initializer() sets those, and "
            "leaves the weights alone."
        )
    if re.search(r"Missing \d+-th output", text):
        types = (node.op for node in messages.all_nodes(graph.to_graph_def()))
        if op_type := next((each for each in types if each in kinds.ONEDNN_ONLY), None):
            return needs_onednn(op_type)
    return ""


def needs_onednn(op_type: str) -> str:
    """Say how to run one of `kinds.ONEDNN_ONLY`."""
    return (
        f"{op_type} runs only in a graph, with oneDNN's kernels. Start the process with "
        "TF_ENABLE_ONEDNN_OPTS=1, on an x86-64 CPU."
    )
