"""An op method's signature and docstring, made from its record."""

from __future__ import annotations

import inspect
import textwrap

from tfc.graphdef.registry import Argument, OpRecord


def signature(record: OpRecord, *, eager: bool = False) -> inspect.Signature:
    """Inputs, then required attributes, then optional ones and `name` by keyword."""
    make = inspect.Parameter
    names = record.parameters
    ordered = (*(() if eager else ("self",)), *(names[name] for name in record.positional))
    keywords = {**{names[a.name]: a.default for a in record.optional}, "name": None}
    return inspect.Signature(
        [make(name, make.POSITIONAL_OR_KEYWORD) for name in ordered]
        + [make(name, make.KEYWORD_ONLY, default=default) for name, default in keywords.items()]
    )


def docstring(record: OpRecord, *, eager: bool = False) -> str:
    """Describe the inputs, attributes and outputs."""
    names = record.parameters
    attributes = []
    for attribute in (*record.required, *record.optional):
        text = f"{names[attribute.name]}: {attribute.kind}"
        if attribute.allowed:
            text += ", one of " + ", ".join(map(str, attribute.allowed))
        if not attribute.required:
            text += f"; default {attribute.default!r}"
        attributes.append(text)
    types = [
        f"{a.name}: " + (", ".join(map(str, a.allowed)) or "any")
        for a in record.attributes.values()
        if a.name in record.inferred and "type" in a.kind
    ]
    sections = {
        "Inputs": [f"{names[a.name]}: {_type_text(a)}" for a in record.inputs],
        "Attributes": attributes,
        "Inferred types": types,
        "Returns": [f"{a.name}: {_type_text(a)}" for a in record.outputs]
        or ["None" if eager else "the Operation"],
    }
    op = f"stateful {record.type} op" if record.is_stateful else f"{record.type} op"
    parts = [f"Run a {op} at once." if eager else f"Add a {op}."]
    for title, lines in sections.items():
        if lines:
            body = (
                textwrap.fill(x, 88, initial_indent=" " * 4, subsequent_indent=" " * 8)
                for x in lines
            )
            parts.append("\n".join((f"{title}:", *body)))
    return "\n\n".join(parts)


def _type_text(argument: Argument) -> str:
    dtype = argument.dtype or argument.type_attr or argument.type_list_attr
    return f"list of {dtype}" if argument.is_list else str(dtype)
