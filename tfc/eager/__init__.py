"""Every op of the loaded libtensorflow as a function that runs at once: Conv2D is `conv2d`.

A function takes what the `Graph` method of that name does, with handles, arrays or Python values
as inputs. It returns a `TensorHandle`, a list of them, a named tuple, or None.
"""

from tfc.eager import _functions
from tfc.eager._functions import op
from tfc.graph.ops import suggestions as _suggestions
from tfc.graphdef import registry as _registry
from tfc.runtime.eager.context import device
from tfc.runtime.eager.importing import from_dlpack

__all__ = ["device", "from_dlpack", "op"]


def __dir__() -> list[str]:
    return sorted({*__all__, *_registry.methods()})


def __getattr__(name: str) -> object:
    op_type = None if name.startswith("_") else _registry.methods().get(name)
    if op_type is None:
        hint = "" if name.startswith("_") else _suggestions.hint(name, __dir__(), eager=True)
        raise AttributeError(f"tfc.eager has no op or attribute {name!r}.{hint}")
    return globals().setdefault(name, _functions.function_for(op_type))
