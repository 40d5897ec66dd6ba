"""Check that imports point up the list of layers only, and that only the low layers touch C."""

import ast
import sys
from pathlib import Path

LAYERS = (
    ("errors",),
    ("capi",),
    ("handles",),
    ("graph",),
    ("runtime",),
    ("image", "nn", "rnn", "train"),
    ("models",),
    ("cli", "__main__"),
)
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
C_NAMES = ("tfc.capi.ffi", "tfc.capi.lib", "tfc.capi.loader.ffi", "tfc.capi.loader.lib", "cffi")
FORBIDDEN = ("tensorflow", "keras", "tf_keras")


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def problem_with(layer, name):
    top, _, rest = name.partition(".")
    if top in FORBIDDEN:
        return "the package must not import it"
    if not top:
        return "imports are absolute here"
    if layer == "__init__":
        return None
    if layer not in RANKS:
        return f"{layer} is not a known layer"
    if name in C_NAMES and RANKS[layer] > RANKS["runtime"]:
        return f"{layer} must not touch C"
    # The top-level package offers every layer, so only the last one may use it.
    target = RANKS.get(rest.partition(".")[0], RANKS["cli"])
    if top == "tfc" and target > RANKS[layer]:
        return f"it is in a later layer than {layer}"
    return None


def problems(package):
    for path in sorted(package.rglob("*.py")):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        for line, name in imported_names(path):
            if problem := problem_with(layer, name):
                yield f"{path.relative_to(package.parent)}:{line}: imports {name}, but {problem}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(__file__).resolve().parents[1] / "tfc")) or 0)
