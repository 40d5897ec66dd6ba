"""Telling what a caller gave: arrays by key or in order, a table, records or a file.

Arrays need nothing more, so what reads the others is imported only for them.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tfc.errors import CallError, InvalidArgumentError, NotFoundError, listing
from tfc.graph.operation import Output
from tfc.handles import dtypes
from tfc.inputs.specs import Keys, has_column_shape, is_frame, is_records

if TYPE_CHECKING:
    from tfc.graphdef.structure import Structure
    from tfc.inputs.specs import Interface, TensorSpec

Names: TypeAlias = str | Iterable[str] | None
_VALUES = frozenset({np.ndarray, float, int, bool, bytes, list})


def as_names(names: Names, what: str) -> list[str] | None:
    """Return one name, or several, as a list."""
    if names is None:
        return None
    several = isinstance(names, Iterable) and not isinstance(names, str | Output)
    found: list[Any] = list(names) if several else [names]
    if not all(isinstance(name, str) for name in found):
        raise TypeError(f"{what} must be a name or a sequence of names, got {names!r}")
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"{what} names something twice: {found}")
    return found


def as_feeds(model: Interface, item: Any) -> dict[str, Any]:
    """A mapping or table names inputs, a tuple has them in order, and all else is the one."""
    if item is None:
        return {}
    if structure := model.traits.structure:
        from tfc.inputs.structured import Binder

        item = Binder.of(model, structure).item(item)
    return plain_feeds(model, item)


def plain_feeds(model: Interface, item: Any) -> dict[str, Any]:
    """`as_feeds` for an item that has only tensors."""
    if (feeds := _by_name(model, item, {})) is not None:
        return feeds
    values = item if isinstance(item, tuple) and len(model.inputs) > 1 else (item,)
    return dict(zip(positional_keys(model, len(values), ()), values, strict=True))


def call_feeds(model: Interface, values: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """Return the feeds of a call with values in order and by key, or with a table."""
    if len(values) == 1 and (feeds := _by_name(model, values[0], named)) is not None:
        return feeds
    if named and model.traits.features:
        named = as_feeds(model, named)
    return keyed(model, values, named) if values else named


def by_name(
    structure: Structure | None, results: dict[str, Any], wanted: Keys | None = None
) -> dict[str, Any]:
    """Return a run's outputs by key, or those `wanted`, which may be ragged or sparse."""
    if structure is None:
        return results
    from tfc.inputs.structured import Outputs

    outputs = Outputs(results, structure)
    return outputs if wanted is None else {name: outputs[name] for name in wanted}


def keyed(model: Interface, values: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """Return values in order and by key as one dict."""
    feeds = dict(zip(positional_keys(model, len(values), named), values, strict=True))
    if named and (twice := [key for key in feeds if key in named]):
        raise CallError(f"input {twice[0]!r} is fed twice; give it once")
    return feeds | named


def positional_keys(model: Interface, count: int, named: Collection[str]) -> Keys:
    """Values go to the inputs in order, skipping those with defaults if that fits exactly."""
    keys = tuple(model.inputs)
    if count > len(keys):
        hint = listing(model.inputs.values())
        raise CallError(f"the model takes {len(keys)} inputs ({hint}), got {count}")
    if 0 < count < len(keys):
        traits = model.traits
        required = tuple(key for key in traits.required if key not in named)
        # Given only the data, the error should be about the flag that is missing.
        for fitting in required, tuple(key for key in required if key not in traits.training_flags):
            if len(fitting) == count:
                return fitting
    return keys[:count]


def is_table(model: Interface, item: Any, given: Collection[str] = ()) -> bool:
    """Whether `item` is a DataFrame, records or a file, for the inputs that are not `given`.

    A str names a file only where it could not be the input itself.
    """
    if not isinstance(item, str):
        return isinstance(item, os.PathLike) or is_records(item) or is_frame(item)
    if not item.lower().endswith((".csv", ".tsv")) and "record" not in item.rpartition("/")[2]:
        return False
    specs = model.inputs
    keys = [key for key in model.traits.required if key not in given] or list(specs)[:1]
    return (
        len(keys) != 1
        or keys[0] in model.traits.features
        or specs[keys[0]].dtype is not dtypes.string
    )


def _by_name(model: Interface, item: Any, named: dict[str, Any]) -> dict[str, Any] | None:
    """Return the feeds in a dict or a table, with those that are `named`; else None."""
    if type(item[0] if type(item) in (list, tuple) and item else item) in _VALUES:
        return None
    if isinstance(item, Mapping):
        if twice := [key for key in named if key in item]:
            raise CallError(f"input {twice[0]!r} is fed twice; give it once")
        return _from_mapping(model, {**item, **named})
    if not is_table(model, item, named):
        return None
    from tfc.inputs import columns, table_files

    return {**table_files.bind(columns.Wanted.of(model, named), item).feeds(), **named}


def _from_mapping(model: Interface, feeds: dict[str, Any]) -> dict[str, Any]:
    """Return the feeds in a dict. One that names inputs or tensors and fits them stays as it is."""
    specs = model.inputs
    if model.traits.features:
        from tfc.inputs import columns, example_dicts

        feeds = example_dicts.with_examples(columns.Wanted.of(model), feeds, "the dict")
    if len(feeds) > len(specs) and specs.keys() <= feeds.keys() and _are_columns(feeds, specs):
        feeds = _without_strangers(model, feeds)
    for key, value in feeds.items():
        if key in specs and has_column_shape(specs[key]) and _is_vector(value):
            from tfc.inputs import columns
            from tfc.io import frames

            feeds[key] = columns.as_input(frames.as_column(value), specs[key], "the dict")
    return feeds


def of_one(model: Interface, item: Mapping[str, Any]) -> dict[str, Any]:
    """Return the feeds in a dict that is one example, without a batch axis."""
    feeds, specs = dict(item), model.inputs
    if model.traits.features:
        from tfc.inputs import columns, example_dicts

        # As scalars, the Examples get no batch axis.
        scalars = {key: specs[key]._replace(shape=()) for key in model.traits.features}
        wanted = columns.Wanted.of(model)._replace(specs={**specs, **scalars})
        feeds = example_dicts.with_examples(wanted, feeds, "the record")
    if len(feeds) > len(specs) and specs.keys() <= feeds.keys():
        feeds = _without_strangers(model, feeds)
    return feeds


def _without_strangers(model: Interface, feeds: dict[str, Any]) -> dict[str, Any]:
    """Leave out, with a warning, the entries that name neither an input nor a tensor."""
    from tfc.inputs import columns

    strangers = []
    for name in feeds.keys() - model.inputs.keys():
        try:
            model.spec(name)
        except NotFoundError:
            strangers.append(name)
    columns.warn_of_unused(strangers, "the dict")
    return {name: value for name, value in feeds.items() if name not in strangers}


def _are_columns(feeds: dict[str, Any], specs: Mapping[str, TensorSpec]) -> bool:
    values = [value for key, value in feeds.items() if key not in specs or specs[key].shape != ()]
    return all(map(_is_vector, values)) and len(set(map(len, values))) == 1


def _is_vector(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not (value and isinstance(value[0], list | tuple | np.ndarray))
    return len(getattr(value, "shape", None) or ()) == 1
