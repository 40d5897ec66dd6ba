"""How a graph spells its edges: "a" and "a:1" are tensors, and "^a" waits for a node."""

# The float32 copy that an optimiser keeps of a 16-bit weight "w" is "w/float32_copy".
FLOAT32_COPY = "float32_copy"


def node_name(edge: str) -> str:
    """Return the node that an edge comes from."""
    return edge.removeprefix("^").partition(":")[0]


def tensor_name(edge: str) -> str:
    """Spell "a" as "a:0"."""
    return edge if ":" in edge else f"{edge}:0"


def edge_to(node: str, index: int) -> str:
    """Spell a tensor as a GraphDef's inputs do: output 0 has no index."""
    return f"{node}:{index}" if index else node


def split_name(name: str) -> tuple[str, int]:
    """Split "op:1" into the op's name and the index; "op" is output 0."""
    op_name, colon, index = name.rpartition(":")
    if colon and index.isascii() and index.isdigit() and len(index) < 10:
        return op_name, int(index)
    return name, 0
