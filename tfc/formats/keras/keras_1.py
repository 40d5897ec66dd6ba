"""The configs of Keras 1, in today's words."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

OMITTED = "<omitted>"  # In place of a layout that nothing in the file tells.

# The options that only changed their names.
_OPTIONS = {
    "output_dim": "units",
    "bias": "use_bias",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "atrous_rate": "dilation_rate",
    "pool_length": "pool_size",
    "stride": "strides",
    "length": "size",
    "inner_activation": "recurrent_activation",
    "input_dtype": "dtype",
    "dim_ordering": "data_format",
}
# How it made new weights, trained, and stated sizes that follow from the input.
_UNUSED = re.compile(r"(.*_)?init|dropout(_[WU])?|input_(dim|length)")
_KERNEL_SIZES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_DATA_FORMATS = {"tf": "channels_last", "th": "channels_first"}
_MOVES_PIXELS = re.compile(r"(ZeroPadding|Cropping|UpSampling)[23]D")
_SIDES = (("top_pad", "bottom_pad"), ("left_pad", "right_pad"))


def upgrade(class_name: str, old: dict[str, Any]) -> dict[str, Any]:
    """Return a layer's config with the options of Keras 2."""
    kept = ("input_dim", "output_dim") if class_name == "Embedding" else ()
    config = {
        key if key in kept else _OPTIONS.get(key, key): value
        for key, value in old.items()
        if key in kept or not _UNUSED.fullmatch(key)
    }
    for keys in _KERNEL_SIZES:
        if keys[0] in config:
            config["kernel_size"] = [config.pop(key) for key in keys]
    if ordering := config.get("data_format"):
        config["data_format"] = _DATA_FORMATS.get(ordering, ordering)
    if class_name.startswith("ZeroPadding"):
        padding = config["padding"]
        if isinstance(padding, dict):
            sides = _SIDES if class_name.endswith("2D") else _SIDES[1:]
            config["padding"] = [[padding.get(side, 0) for side in pair] for pair in sides]
        elif isinstance(padding, list) and len(padding) == 4:
            config["padding"] = [padding[:2], padding[2:]]
    return config


def state_layouts(entries: list[Mapping[str, Any]]) -> None:
    """Give padding, cropping and upsampling the layout of the other layers, where they lack one.

    Early versions took it from the user's settings, and did not save it.
    """
    stated = [e["config"].get("dim_ordering") or e["config"].get("data_format") for e in entries]
    layouts = {_DATA_FORMATS.get(layout, layout) for layout in stated if layout}
    layouts = layouts or {found for entry in entries if (found := _layout_of_input(entry))}
    for entry, layout in zip(entries, stated, strict=True):
        if not layout and _MOVES_PIXELS.fullmatch(entry["class_name"]):
            entry["config"]["data_format"] = next(iter(layouts)) if len(layouts) == 1 else OMITTED


def _layout_of_input(entry: Mapping[str, Any]) -> str | None:
    """An image has up to four channels, and larger sides."""
    shape = entry["config"].get("batch_input_shape") or []
    if len(shape) < 4:
        return None
    is_first, is_last = (size in (1, 2, 3, 4) for size in (shape[1], shape[-1]))
    return None if is_first == is_last else "channels_first" if is_first else "channels_last"


def begins_with_merge(layers: list[dict[str, Any]]) -> bool:
    """Whether a Sequential starts by merging other models."""
    return bool(layers) and layers[0]["class_name"] == "Merge" and "layers" in layers[0]["config"]


def as_functional(layers: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the functional config of a Sequential that `begins_with_merge`."""
    entries: dict[str, dict[str, Any]] = {}
    inputs = []

    def add(class_name: str, config: dict[str, Any], sources: list[Any]) -> list[Any]:
        name = config["name"]
        entry = entries.setdefault(name, {"class_name": class_name, "config": config, "name": name})
        calls = entry.setdefault("inbound_nodes", [])
        if sources and sources not in calls:
            calls.append(sources)
        return [name, calls.index(sources) if sources else 0, 0]

    def chain(branch: Any) -> list[Any]:
        branch = branch["layers"] if isinstance(branch, dict) else branch
        first = dict(branch[0]["config"])
        if begins_with_merge(branch):
            sources = [chain(model["config"]) for model in first.pop("layers")]
        else:
            stated = {
                "name": f"{first['name']}_input",
                "batch_input_shape": first["batch_input_shape"],
                "dtype": first.get("input_dtype") or first.get("dtype"),
            }
            sources = [add("InputLayer", stated, [])]
            if sources[0] not in inputs:
                inputs.append(sources[0])
        last = add(branch[0]["class_name"], first, sources)
        for entry in branch[1:]:
            last = add(entry["class_name"], entry["config"], [last])
        return last

    output = chain(layers)
    return {"layers": list(entries.values()), "input_layers": inputs, "output_layers": [output]}
