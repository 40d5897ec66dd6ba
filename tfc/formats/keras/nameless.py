"""Finding the scopes under which a list of weights has the layers that were saved without names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from tfc.formats.keras import configs
from tfc.formats.keras.configs import Spec

_NUMBER = re.compile(r"_(\d+)$")


def within(spec: Spec, skipped: Collection[str] = ()) -> Iterator[Spec]:
    """Yield a layer if it has no name, or else those in it. Layers named in `skipped` have none."""
    if not spec.is_named:
        yield spec
    elif spec.name in skipped:
        return
    elif spec.class_name in configs.MODELS:
        for inner in configs.layers_in(spec):
            yield from within(inner, skipped)
    elif spec.class_name == "TimeDistributed":
        yield from within(configs.spec_of(spec.config["layer"], spec.version), skipped)


def holders(
    specs: Sequence[Spec], scopes: Sequence[Sequence[str]], named: Collection[str]
) -> dict[str, Spec] | None:
    """Return which of a model's layers is, or holds, the nameless layer of each scope.

    `scopes` has those of each weight, and `named` those whose layers are known. None if in doubt.
    """
    seen = {scope for own in scopes for scope in own}
    layers = defaultdict(list)
    for spec in specs:
        for inner in within(spec, seen):
            layers[_letters(inner.saved_class)].append((spec, inner))
    # Keras names a layer after its class, and numbers those of a class as they are made.
    stored: dict[str, dict[str, None]] = defaultdict(dict)
    for own in scopes:
        first = next((scope for scope in own if scope in named or _kind(scope) in layers), None)
        if first is not None and first not in named:
            stored[_kind(first)][first] = None
    found = {}
    for kind, listed in stored.items():
        if len(listed) != len(layers[kind]):
            return None
        pairs = list(zip(sorted(listed, key=_number), layers[kind], strict=True))
        # Frozen layers are listed last, and Keras 2 does not say which of these were. So neither
        # the list nor the numbers tell the order alone, and they must agree.
        expected = sorted(pairs, key=lambda pair: pair[1][1].config.get("trainable") is False)
        if [scope for scope, _ in expected] != list(listed):
            return None
        found.update({scope: holder for scope, (holder, _) in pairs})
    return found


def _letters(name: str) -> str:
    """Releases part the words of a class's name in different places."""
    return name.replace("_", "").lower()


def _kind(scope: str) -> str:
    return _letters(_NUMBER.sub("", scope))


def _number(scope: str) -> int:
    match = _NUMBER.search(scope)
    return int(match[1]) if match else 0
