"""Telling what a caller gave: arrays by key or in order, a table, records or a file.

Arrays need nothing more, so what reads the others is imported only for them.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.errors import CallError, NotFoundError
from tfc.handles import dtypes
from tfc.models.table_kinds import has_column_shape, is_frame, is_records

if TYPE_CHECKING:
    from tfc.models.base_runner import BaseRunner
    from tfc.models.signature import TensorSpec


def is_table(runner: BaseRunner, item: Any, given: Collection[str] = ()) -> bool:
    """Whether `item` is a DataFrame, records or a file, for the inputs that are not `given`.

    A str names a file only where it could not be the input itself.
    """
    if not isinstance(item, str):
        return isinstance(item, os.PathLike) or is_records(item) or is_frame(item)
    if not item.lower().endswith((".csv", ".tsv")) and "record" not in item.rpartition("/")[2]:
        return False
    specs = runner.input_specs
    keys = [key for key in runner.required if key not in given] or list(specs)[:1]
    return len(keys) != 1 or keys[0] in runner.features or specs[keys[0]].dtype is not dtypes.string


def by_name(runner: BaseRunner, item: Any, named: dict[str, Any]) -> dict[str, Any] | None:
    """Return the feeds in a dict or a table, with those that are `named`; else None."""
    if isinstance(item, Mapping):
        if twice := [key for key in named if key in item]:
            raise CallError(f"input {twice[0]!r} is fed twice; give it once")
        return _from_mapping(runner, {**item, **named})
    if not is_table(runner, item, named):
        return None
    from tfc.models import columns, table_files

    return {**table_files.bind(columns.Wanted.of(runner, named), item).feeds(), **named}


def _from_mapping(runner: BaseRunner, feeds: dict[str, Any]) -> dict[str, Any]:
    """Return the feeds in a dict. One that names inputs or tensors and fits them stays as it is."""
    specs = runner.input_specs
    if runner.features:
        from tfc.models import columns, example_dicts

        feeds = example_dicts.with_examples(columns.Wanted.of(runner), feeds, "the dict")
    if len(feeds) > len(specs) and specs.keys() <= feeds.keys() and _are_columns(feeds, specs):
        feeds = _without_strangers(runner, feeds)
    for key, value in feeds.items():
        if key in specs and has_column_shape(specs[key]) and _is_vector(value):
            from tfc.io import frames
            from tfc.models import columns

            feeds[key] = columns.as_input(frames.as_column(value), specs[key], "the dict")
    return feeds


def of_one(runner: BaseRunner, item: Mapping[str, Any]) -> dict[str, Any]:
    """Return the feeds in a dict that is one example, without a batch axis."""
    feeds, specs = dict(item), runner.input_specs
    if runner.features:
        from tfc.models import columns, example_dicts

        # As scalars, the Examples get no batch axis.
        scalars = {key: specs[key]._replace(shape=()) for key in runner.features}
        wanted = columns.Wanted.of(runner)._replace(specs={**specs, **scalars})
        feeds = example_dicts.with_examples(wanted, feeds, "the record")
    if len(feeds) > len(specs) and specs.keys() <= feeds.keys():
        feeds = _without_strangers(runner, feeds)
    return feeds


def _without_strangers(runner: BaseRunner, feeds: dict[str, Any]) -> dict[str, Any]:
    """Leave out, with a warning, the entries that name neither an input nor a tensor."""
    from tfc.models import columns

    strangers = []
    for name in feeds.keys() - runner.input_specs.keys():
        try:
            runner.spec(name)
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
