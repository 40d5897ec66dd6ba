"""The line of Python that built each op. It is kept beside the graph, so no file ever holds it."""

from __future__ import annotations

import os
import re
import sys
from types import CodeType, FrameType
from typing import TYPE_CHECKING, TypeAlias

from tfc.errors import PACKAGE_FOLDER
from tfc.graph import advice
from tfc.graph.building import root
from tfc.graphdef import names

if TYPE_CHECKING:
    from tfc.errors import Error
    from tfc.graph.graph import Graph

# The code and the offset in it. Turning that into a line number is slow, and rarely needed.
Origin: TypeAlias = tuple[CodeType, int]
# By function: the origins of its ops, once for each place where an equal function was built.
FunctionOrigins: TypeAlias = dict[str, list[dict[str, Origin]]]

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_MOST_SHOWN = 3
_is_users: dict[str, bool] = {}


def note(graph: Graph, name: str) -> None:
    """Remember the innermost caller outside tfc and Python's own library as an op's origin."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        found = _is_users.get(code.co_filename)
        if found is None:
            found = _is_users[code.co_filename] = _belongs_to_user(code.co_filename)
        if found:
            graph._origins[name] = code, frame.f_lasti
            return
        frame = frame.f_back


def _belongs_to_user(path: str) -> bool:
    standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path
    return not (standard or path.startswith((PACKAGE_FOLDER, "<frozen ")))


def note_body(body: Graph, function: str) -> None:
    """Remember that the ops of `body` have become the function of that name."""
    adopt(body, {function: [body._origins]})


def of_function(body: Graph, function: str) -> FunctionOrigins:
    """Return the origins for a `Function` made of `body`, and for those that it may call."""
    return {**root(body)._function_origins, function: [body._origins]}


def adopt(graph: Graph, functions: FunctionOrigins) -> None:
    """Add the origins of functions that `graph` has been given."""
    known = root(graph)._function_origins
    for name, bodies in functions.items():
        held = known.get(name, [])
        known[name] = held + [body for body in bodies if body and body not in held]


def lines(graph: Graph, name: str, function: str = "") -> list[str]:
    """Return where an op was built, as a traceback would show it; nothing for an imported op."""
    graph = root(graph)
    tables = [graph._origins]
    if function:  # TensorFlow's optimiser appends to a function's name.
        known = list(graph._function_origins.items())
        tables = [table for key, bodies in known if function.startswith(key) for table in bodies]
    return list(dict.fromkeys(_shown(table[name]) for table in tables if name in table))


def _shown(origin: Origin) -> str:
    import linecache

    code, offset = origin
    found = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    number = next(found, code.co_firstlineno)
    source = linecache.getline(code.co_filename, number).strip()
    place = f'  File "{code.co_filename}", line {number}, in {code.co_name}'
    return f"{place}\n    {source}" if source else place


def built_at(graph: Graph, name: str, function: str = "") -> str:
    """Return a paragraph on where an op was built, or an empty string."""
    found = lines(graph, name, function)
    where = "here" if len(found) == 1 else "in one of these places"
    return "\n".join([f"Op {name!r} was built {where}:", *found[:_MOST_SHOWN]]) if found else ""


def explain(error: Error, graph: Graph) -> None:
    """Add to the error of a run its likely cause, and where the ops that it names were built."""
    text = str(error)
    around = re.match(r"{{function_node (\S+?)}}", text)
    named = re.findall(r"(?:{{function_node (\S+?)}})?{{node (\S+?)}}", text)
    # The calls that led there follow in double brackets.
    callers = re.findall(r"\[\[([^\s{\]]+)\]\]", text)
    notes = []
    for position, (function, name) in enumerate(named):
        inner = function or (around[1] if around and not position else "")
        notes.append(_first_known(graph, name, inner))
    notes += [built_at(graph, name) for name in callers]
    kept = list(dict.fromkeys(filter(None, notes)))[:_MOST_SHOWN]
    if (cause := advice.for_run(text, graph)) or kept:
        error.args = ("\n".join(filter(None, [cause, text, *kept])),)


def _first_known(graph: Graph, name: str, function: str) -> str:
    """Inlining and optimising put scopes before an op's name, and some put scopes after it."""
    parts = names.node_name(name).split("/")
    tails = ("/".join(parts[start:]) for start in range(len(parts) if function else 1))
    heads = ("/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1))
    found = next(filter(None, (built_at(graph, tail, function) for tail in tails)), "")
    if found or name in graph._origins or (not function and name in graph):
        return found
    return next(filter(None, (built_at(graph, head) for head in heads)), "")
