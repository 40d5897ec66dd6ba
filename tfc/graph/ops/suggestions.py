"""What to suggest for a name that is no op."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

# Names from Python TensorFlow, NumPy and PyTorch whose op is called something else.
_OPS = {
    "amax": "max",
    "amin": "min",
    "arange": "range",
    "argsort": "top_kv2",
    "astype": "cast",
    "batch_norm": "fused_batch_norm_v3",
    "batch_normalization": "fused_batch_norm_v3",
    "cat": "concat_v2",
    "clip": "clip_by_value",
    "concatenate": "concat_v2",
    "conv2d_transpose": "conv2d_backprop_input",
    "convert_to_tensor": "constant",
    "divide": "real_div",
    "embedding_lookup": "gather_v2",
    "flip": "reverse_v2",
    "full": "fill",
    "global_variables_initializer": "initializer",
    "gradients": "add_gradients",
    "get_operation_by_name": "operation",
    "get_tensor_by_name": "output",
    "get_operations": "operations",
    "as_graph_def": "to_graph_def",
    "local_response_normalization": "lrn",
    "multiply": "mul",
    "negative": "neg",
    "permute": "transpose",
    "power": "pow",
    "random_normal": "random_standard_normal",
    "repeat_elements": "tile",
    "subtract": "sub",
    "take": "gather_v2",
    "unsqueeze": "expand_dims",
    "unstack": "unpack",
}
# Names that are no single op.
_ELSEWHERE = {
    "tfc.xp": "zeros ones eye sort std var tensordot meshgrid repeat count_nonzero asarray",
    "tfc.nn": "dropout layer_norm",
    "tfc.image": "resize",
}
# Ops that only TensorFlow's own machinery builds, suggested only for a name of that kind.
_SPECIALISED = re.compile(
    r"sparse|ragged|quantiz|tpu|xla|nccl|collective|experimental|dataset|grad|backprop|cudnn|^ref_"
    r"|^resource_|boosted|debug|stateless|^batch_"
)


def hint(name: str, choices: Iterable[str], *, eager: bool = False) -> str:
    """Return " Did you mean ...?" for the public name that was likely meant, or an empty string."""
    public = [choice for choice in choices if not choice.startswith("_")]
    if eager and name in ("constant", "convert_to_tensor"):
        return " Did you mean tfc.TensorHandle?"
    for home, names in _ELSEWHERE.items():
        if name.removeprefix("reduce_") in names.split():
            return f" Did you mean {home}.{name.removeprefix('reduce_')}?"
    best = _same_but_for_spelling(name, public) or _nearest(name, public)
    return f" Did you mean {best!r}?" if best else ""


def _same_but_for_spelling(name: str, public: list[str]) -> str | None:
    by_letters = {_letters(choice): choice for choice in public}
    stem = re.sub(r"^(reduce|tf|nn|math)_", "", name)
    for spelling in (name, _OPS.get(stem, stem)):
        if found := by_letters.get(_letters(spelling)):
            return found
    # An op whose first version is gone, or never had this name.
    versions = (by_letters.get(f"{_letters(stem)}v{number}") for number in (5, 4, 3, 2))
    return next(filter(None, versions), None)


def _nearest(name: str, public: list[str]) -> str | None:
    wanted = name.lower()
    asked = {mark[:4] for mark in _SPECIALISED.findall(wanted)}
    usual = [c for c in public if all(m[:4] in asked for m in _SPECIALISED.findall(c))]
    known = {alias: op for alias, op in _OPS.items() if op in public}
    known |= {f"reduce_{op}": op for op in ("sum", "mean", "max", "min", "prod", "any", "all")}
    for pool, cutoff in ((public, 0.9), ([*usual, *known], 0.7)):
        if close := difflib.get_close_matches(wanted, pool, n=1, cutoff=cutoff):
            return known.get(close[0], close[0])
    return min((c for c in usual if len(wanted) > 3 and wanted in c), key=len, default=None)


def _letters(name: str) -> str:
    return name.replace("_", "").lower()
