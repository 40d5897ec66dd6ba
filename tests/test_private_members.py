"""No layer uses another layer's underscore members, and no example what is not public."""

import ast
import collections
import re
import types

import pytest

import tfc
from tests.support import ROOT

_NAMED_TUPLE = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
_BY_NAME = {"getattr", "hasattr", "setattr"}


def _is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in _NAMED_TUPLE


def _is_own(node):
    """Whether an attribute is one of `self`, `cls` or `super()`."""
    return ast.unparse(node.value) in ("self", "cls", "super()")


def _members(tree):
    """Yield the names that a module gives to functions, classes, fields and its own attributes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and _is_own(node):
            yield node.attr
        for statement in node.body if isinstance(node, ast.Module | ast.ClassDef) else ():
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                names = (n for n in ast.walk(statement) if isinstance(n, ast.Name))
                yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def _uses(tree):
    """Yield (line, name, the layer that it is imported from or None)."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not _is_own(node):
            yield node.lineno, node.attr, None
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tfc."):
            yield from ((node.lineno, n.name, node.module.split(".")[1]) for n in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in _BY_NAME:
            yield node.lineno, ast.unparse(node.args[1]).strip("'"), None


def breaches(package):
    """Return each use of a private name that other layers define, and the user's layer does not.

    Types are not inferred, so a name that two layers both define passes in either.
    """
    trees = {p.relative_to(package): ast.parse(p.read_text("utf-8")) for p in package.rglob("*.py")}
    owners = collections.defaultdict(set)
    for path, tree in trees.items():
        for name in _members(tree):
            owners[name].add(path.parts[0].removesuffix(".py"))
    found = []
    for path, tree in sorted(trees.items()):
        layer = path.parts[0].removesuffix(".py")
        for line, name, source in _uses(tree):
            layers = {source} if source else owners[name]
            if _is_private(name) and layers and layer not in layers:
                found.append(f"{path.as_posix()}:{line} uses {name} of {', '.join(sorted(layers))}")
    return found


def test_no_layer_uses_private_members_of_another():
    assert breaches(ROOT / "tfc") == []


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("graph._target()", 1),
        ("self.graph._lock.acquire()", 1),
        ("graph._whole = True", 1),
        ("getattr(graph, '_lock')", 1),
        ("from tfc.graph.core import _LIMIT", 1),
        ("core._LIMIT", 1),
        ("graph.target(); graph.__len__(); row._replace(a=1); os._exit(0)", 0),
    ],
)
def test_a_planted_breach_is_found(tmp_path, line, count):
    definitions = """_LIMIT = 1
class Graph:
    _whole: bool
    def _target(self):
        self._lock = None
"""
    for name, text in (("graph/core", definitions), ("graph/near", line), ("rnn/cell", line)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(text)
    found = breaches(tmp_path)
    assert len(found) == count and all(item.startswith("rnn/cell.py:1 ") for item in found)


def _is_public(dotted):
    """Whether each name of "tfc.a.b" that is looked up in a module is one that it offers."""
    owner = tfc
    for name in dotted.split(".")[1:]:
        if not isinstance(owner, types.ModuleType) or dotted.startswith("tfc.torch"):
            break
        offered = dir(owner) if owner is tfc.eager else getattr(owner, "__all__", dir(owner))
        if name not in offered and name != "__version__":
            return False
        owner = getattr(owner, name)
    return True


def private_uses(source):
    """Return what a program takes from tfc beyond its public names."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names += [prefix + alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute) and not _is_own(node):
            names.append(ast.unparse(node))
    return [
        name
        for name in names
        if _is_private(name.rpartition(".")[2])
        or (re.fullmatch(r"tfc(\.\w+)+", name) and not _is_public(name))
    ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_uses_only_public_names(path):
    assert private_uses(path.read_text("utf-8")) == []


@pytest.mark.parametrize(
    "line",
    ["from tfc.files import replacing", "import tfc.graph.core", "tfc.nn.layers", "model._runner"],
)
def test_a_private_name_in_an_example_is_found(line):
    assert private_uses(line)
