"""Modules that held public names in an earlier release. Pickles name them, so they still import."""

import sys
import types

_MOVED = {
    "graph.kernels": ["Kernel", "kernels"],
    "handles.checkpoint_reader": ["CheckpointReader"],
    "models.saving": [],
    "models.saving.export": ["export_saved_model"],
    "models.saving.freeze": ["freeze"],
    "runtime.server": ["Server"],
    "runtime.tracing": ["traced"],
    "train.checkpoint": ["train.restore_checkpoint", "train.save_checkpoint"],
}


class _MovedModule(types.ModuleType):
    def __getattr__(self, name: str) -> object:
        for public in _MOVED[self.__name__.removeprefix("tfc.")]:
            package, _, last = f"tfc.{public}".rpartition(".")
            if last == name:
                return getattr(__import__(package, fromlist=[name]), name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


sys.modules.update({f"tfc.{name}": _MovedModule(f"tfc.{name}") for name in _MOVED})
