import pickle

import pytest

import tfc
from tests.models.builders import WEIGHTS, X, Y, dense_graph, node_named
from tests.support import python_tensorflow
from tfc.graphdef import messages


def packed(with_lengths, weights=WEIGHTS):
    """Lay out the dense graph as a package: a region for each part, their directory, its offset."""
    python_tensorflow()
    pb2 = pytest.importorskip("tensorflow.core.util.memmapped_file_system_pb2")
    graph_def = dense_graph().to_graph_def()
    node = node_named(graph_def, "w")
    node.op = "ImmutableConst"
    del node.attr["value"]
    messages.set_attributes(
        node, {"shape": (3, 2), "memory_region_name": "memmapped_package://w_0"}
    )
    directory, data = pb2.MemmappedFileSystemDirectory(), b""
    for name, part in (("w_0", weights.tobytes()), (".", graph_def.SerializeToString())):
        data += bytes(-len(data) % 512)
        length = len(part) if with_lengths else 0
        directory.element.add(offset=len(data), name=f"memmapped_package://{name}", length=length)
        data += part
    return data + directory.SerializeToString() + len(data).to_bytes(8, "little")


@pytest.mark.parametrize("with_lengths", [True, False])
def test_loads_from_a_file_a_folder_or_bytes(tf, tmp_path, with_lengths):
    (tmp_path / "net.pbmm").write_bytes(data := packed(with_lengths))
    for source in (tmp_path / "net.pbmm", tmp_path, data):
        model = tfc.load(source)
        assert model(X).tolist() == pickle.loads(pickle.dumps(model))(X).tolist() == Y.tolist()


def test_a_region_that_is_too_short_is_an_error(tf):
    with pytest.raises(tfc.ModelFormatError, match=r"memory-mapped.*'w'"):
        tfc.load(packed(True, WEIGHTS[:1]))
