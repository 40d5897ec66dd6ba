"""Walk the public surface of tfc, for the API reference and for the test that pins it."""

import functools
import inspect
from typing import NamedTuple

import tfc
from tfc.graph.ops.methods import OpMethods

PROPERTIES = (property, functools.cached_property)
SPECIAL = ("__call__", "__getitem__", "__contains__", "__iter__", "__len__")
# Only tfc makes these, so their constructors are no part of the promise.
MADE_BY_TFC = (
    *(tfc.DeviceList, tfc.DType, tfc.ImportGraphDefResults, tfc.Model, tfc.Operation),
    *(tfc.PartialRun, tfc.PreparedCall, tfc.Profile, tfc.rnn.Node),
    *(tfc.Batcher, tfc.IsolatedModel, tfc.Watcher),
)


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple = ()


class _Text(str):
    __repr__ = str.__str__


def signature_of(function):
    """Spell the parameters and their defaults, without annotations."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    plain = [p.replace(annotation=p.empty, default=_default(p.default)) for p in parameters]
    return str(inspect.Signature(plain))


def _default(value):
    named = inspect.isfunction(value)
    return _Text(value.__name__) if named else value


def entries(module=tfc):
    """Yield an `Entry` for each public name of tfc and of its subpackages."""
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, value in public.items():
        full = f"{module.__name__}.{name}"
        if inspect.isclass(value):
            yield Entry(full, _class_signature(value), _own_doc(value), tuple(_members(value)))
        elif inspect.isfunction(value):
            yield Entry(full, signature_of(value), inspect.getdoc(value) or "")
        elif not inspect.ismodule(value):
            yield Entry(full, "", "")
    for value in filter(inspect.ismodule, public.values()):
        yield from entries(value)


def _own_doc(kind):
    init = vars(kind).get("__init__")
    texts = (kind.__doc__, init.__doc__ if inspect.isfunction(init) else None)
    return "\n\n".join(inspect.cleandoc(text) for text in texts if text)


def _class_signature(kind):
    if issubclass(kind, BaseException):
        return f" < {', '.join(base.__name__ for base in kind.__bases__)}"
    if kind in MADE_BY_TFC:
        return "(...)"
    if issubclass(kind, tuple):
        return f"({', '.join(kind._fields)})"
    return signature_of(kind.__init__) if inspect.isfunction(kind.__init__) else "()"


def _members(kind):
    """Yield what the class adds to its public bases. Op methods depend on the library."""
    found = {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("tfc") or base is OpMethods:
            continue
        if base is not kind and _is_public(base):
            found = {name: value for name, value in found.items() if not hasattr_static(base, name)}
        else:
            found.update(vars(base))
    for name, value in sorted(found.items()):
        if name.startswith("_") and name not in SPECIAL:
            continue
        if isinstance(value, PROPERTIES):
            yield Entry(name, "", inspect.getdoc(value) or "")
        elif inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            method = getattr(kind, name)
            yield Entry(name, signature_of(method), inspect.cleandoc(method.__doc__ or ""))


def hasattr_static(kind, name):
    return any(name in vars(base) for base in kind.__mro__)


def _is_public(kind):
    modules = (tfc, tfc.image, tfc.nn, tfc.rnn, tfc.train)
    return any(kind.__name__ in module.__all__ for module in modules)


def pinned_lines():
    """Return one line for each public name and member."""
    return [
        line
        for entry in entries()
        for line in (
            entry.name + entry.signature,
            *(f"{entry.name}.{member.name}{member.signature}" for member in entry.members),
        )
    ]


if __name__ == "__main__":
    print("\n".join(pinned_lines()))
