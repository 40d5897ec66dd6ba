"""Write docs/api.md from the docstrings. With --check, exit 1 if the committed file is stale."""

import sys
from pathlib import Path

from public_api import entries

TARGET = Path(__file__).resolve().parents[1] / "docs" / "api.md"
HEADER = """\
# API reference

Made from the docstrings by `make generate`. A class lists what it adds to its public bases: every
handle also has the members of `tfc.Pointer`. A class shown with `(...)` is made only by tfc.
For an op method, see `help(tfc.Graph.conv2d)`.
"""


def one_line(text):
    return " ".join(text.split())


def reference():
    found = list(entries())
    errors = [entry for entry in found if entry.signature.startswith(" <")]
    values = [entry for entry in found if not entry.signature]
    parts, package = [HEADER], None
    for entry in found:
        if entry in errors or entry in values:
            continue
        if package != (package := entry.name.rpartition(".")[0]):
            parts.append(f"## {package}\n")
        parts.append(f"### {entry.name}\n\n`{entry.name}{entry.signature}`\n\n{entry.doc}\n")
        if members := [m for m in entry.members if m.doc or not m.name.startswith("_")]:
            lines = (f"- `{m.name}{m.signature}` {one_line(m.doc)}".rstrip() for m in members)
            parts.append("\n".join(lines) + "\n")
    parts.append("## Dtypes\n\n" + ", ".join(f"`{entry.name}`" for entry in values) + "\n")
    rows = (f"| `{e.name}` | {e.signature[3:]} | {one_line(e.doc)} |" for e in errors)
    table = ("| Name | Bases | Meaning |", "|---|---|---|", *rows)
    return "\n".join([*parts, "## Exceptions\n", *table, ""])


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(reference(), encoding="utf-8")
    elif TARGET.read_text(encoding="utf-8") != reference():
        sys.exit(f"{TARGET.name} is stale. Run 'make generate'.")
