import pickle

import pytest

import tfc
from tests.support import run_python

# Where each public name that has since moved was defined in the first release.
RELEASED = {
    "tfc.graph.kernels.Kernel": "Kernel",
    "tfc.graph.kernels.kernels": "kernels",
    "tfc.graph.function.Function": "Function",
    "tfc.graph.ops.Ops": "Ops",
    "tfc.graph.while_params.WhileParams": "WhileParams",
    "tfc.handles.checkpoint_reader.CheckpointReader": "CheckpointReader",
    "tfc.models.saving.export.export_saved_model": "export_saved_model",
    "tfc.models.saving.freeze.freeze": "freeze",
    "tfc.runtime.cluster.LocalCluster": "LocalCluster",
    "tfc.runtime.server.Server": "Server",
    "tfc.runtime.tracing.traced": "traced",
    "tfc.train.checkpoint.save_checkpoint": "train.save_checkpoint",
    "tfc.train.checkpoint.restore_checkpoint": "train.restore_checkpoint",
}


@pytest.mark.parametrize("path", RELEASED)
def test_old_pickles_find_public_names(path):
    module, _, name = path.rpartition(".")
    assert pickle.loads(f"c{module}\n{name}\n.".encode()) is eval(
        f"tfc.{RELEASED[path]}", {"tfc": tfc}
    )


def test_an_old_pickle_may_be_the_first_to_import_tfc():
    code = """
        import pickle, sys
        for name in [name for name in sys.modules if name.split(".")[0] == "tfc"]:
            del sys.modules[name]
        print(pickle.loads(b"ctfc.models.saving.freeze\\nfreeze\\n.").__name__)
    """
    assert run_python(code).stdout == "freeze\n"
