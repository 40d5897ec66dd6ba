"""Printing for people: complaints, aligned rows, sizes."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence

# The library's messages speak of `tfc.load`'s keywords, which here are flags.
_FLAGS = {
    "repair=False": "--no-repair",
    "op_libraries=": "--op-library",
    "custom_layers=": "--custom-layers",
    "init_ops=": "--init-ops",
    "bits=8": "--bits 8",
    **{f"{name}=": f"--{name}" for name in ("inputs", "outputs", "signature", "tags")},
    **{f"{name}=": f"--{name}" for name in ("checkpoint", "device", "threads", "timeout")},
    "quantize=": "--quantize",
    "xla=True": "--xla",
}
_KEYWORD = re.compile(
    rf"""(?<![\w/'"-])({"|".join(_FLAGS)})(\[[^\]]*\]|'[^']*'|"[^"]*"|\.\.\.|(?!\w))"""
)


def one_line(problem: object) -> str:
    """Return an error's message on one line, with flags in place of Python keywords."""
    text = " ".join(str(problem).split())
    text = text.replace("custom_layers={", "--custom-layers FILE.py, with custom_layers = {")
    return printable(_KEYWORD.sub(_as_flag, text) or repr(problem))


def _as_flag(match: re.Match[str]) -> str:
    value = re.sub(r"""[][ '"]""", "", match[2] or "")
    return f"{_FLAGS[match[1]]} {value}".strip()


def complain(problem: object) -> None:
    """Print one line on standard error."""
    print(f"tfc: {one_line(problem)}", file=sys.stderr)


def printable(text: str) -> str:
    """Escape control characters, so that a name in a file cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)


def aligned(rows: Iterable[Sequence[object]], indent: int = 0) -> list[str]:
    """Return rows as lines whose columns line up."""
    table = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [" " * indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def size_text(count: float) -> str:
    """Spell a number of bytes: "1.5 MiB"."""
    if count < 1024:
        return f"{count:.0f} bytes"
    power = next((power for power in (1, 2) if count < 1024 ** (power + 1)), 3)
    return f"{count / 1024**power:.1f} {'KMG'[power - 1]}iB"
