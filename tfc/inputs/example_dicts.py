"""Dicts for a model that parses Examples: one example, columns, or Serving's request."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.errors import CallError, InvalidArgumentError, listing
from tfc.inputs import table_files
from tfc.inputs.columns import Bound, Wanted, bind_frame, refuse_lost, warn_of_unused
from tfc.inputs.specs import is_frame, is_records
from tfc.io import frames
from tfc.io.text import match_names

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature


def with_examples(wanted: Wanted, feeds: dict[str, Any], origin: str) -> dict[str, Any]:
    """Encode features by name, Serving's request, or records under the input's own key."""
    for key in wanted.features.keys() & feeds.keys():
        value, own = (
            feeds[key],
            Wanted({key: wanted.specs[key]}, [key], {key: wanted.features[key]}),
        )
        if isinstance(value, Mapping):
            value = with_examples(own, dict(value), origin).get(key, value)
        elif is_records(value) or is_frame(value) or isinstance(value, os.PathLike):
            value = table_files.bind(own, value).feeds()[key]
        feeds = {**feeds, key: value}
    features = {f.name: f for key in wanted.features for f in wanted.features[key]}
    if is_records(feeds.get("examples")) and "examples" not in features:
        return _from_request(wanted, feeds, origin)
    is_fed = any(key in feeds and key not in features for key in wanted.features)
    # A name with a colon is a tensor's.
    names = [n for n in feeds if n in features or not (n in wanted.specs or ":" in str(n))]
    matched = match_names(features, names, origin)
    if not matched:
        return feeds
    if is_fed:
        if matched.keys() <= wanted.specs.keys():
            return feeds
        raise CallError(
            f"{origin} gives {listing(map(repr, matched))} beside the Examples themselves; "
            "give one or the other"
        )
    refuse_lost(wanted, {**{n: n for n in feeds if n not in names}, **matched}, names, origin)
    warn_of_unused(set(names) - set(matched.values()), origin)
    values = {name: feeds[given] for name, given in matched.items()}
    takes_one = all(wanted.specs[key].shape == () for key in wanted.features)
    if takes_one or _is_one_example(values, features, origin):
        values = {name: [value] for name, value in values.items()}
    frame, _ = frames.of_columns(values)
    columns = {name: frame.column(name) for name in frame.names}
    encoded = Bound(wanted, columns, frame.rows, origin).feeds()
    return {**{name: value for name, value in feeds.items() if name not in names}, **encoded}


def _from_request(wanted: Wanted, request: dict[str, Any], origin: str) -> dict[str, Any]:
    wanted.check_request(request, origin)
    context = request.get("context") or {}
    frame = frames.of_records(request["examples"], origin)
    if not isinstance(context, Mapping) or context.keys() & set(frame.names):
        raise InvalidArgumentError(
            f"'context' in {origin} must be an object of features that the examples do not have"
        )
    frame = frames.of_records([{**context, **each} for each in request["examples"]], origin)
    rest = {k: v for k, v in request.items() if k not in ("examples", "context", "signature_name")}
    return {**bind_frame(wanted, frame, origin, partly=True).feeds(), **rest}


def _is_one_example(values: dict[str, Any], features: dict[str, Feature], origin: str) -> bool:
    """A column has one axis more than its feature. One value may be a scalar or a list of one."""
    lengths = set()
    verdicts = set()
    for name, value in values.items():
        depth, shape = _depth(value), features[name].shape or ()
        if not depth:
            return True
        lengths.add(len(value))
        if None not in shape and math.prod(filter(None, shape)) == 1:
            verdicts.add(None if len(value) == 1 and depth == 1 else False)
        elif depth > len(shape):
            verdicts.add(False)
        elif None not in shape:
            verdicts.add(np.size(np.array(value, object)) == math.prod(filter(None, shape)))
    if True in verdicts or False in verdicts:
        return False not in verdicts
    if len(lengths) == 1 and lengths != {1}:
        name, count = next(iter(values)), lengths.pop()
        raise InvalidArgumentError(
            f"{origin} may be one Example with {count} values for {listing(map(repr, values))}, or "
            f'{count} Examples with one each. Write [{{"{name}": [a, b]}}] for one, or '
            f'{{"{name}": [[a], [b]]}} for several.'
        )
    return len(lengths) > 1


def _depth(value: Any) -> int:
    if isinstance(value, np.ndarray) and (value.dtype.kind != "O" or not value.ndim):
        return value.ndim
    if isinstance(value, str | bytes | bytearray | Mapping) or not hasattr(value, "__len__"):
        return 0
    return 1 + _depth(next((item for item in value if item is not None), None))
