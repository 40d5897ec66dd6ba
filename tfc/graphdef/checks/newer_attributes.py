"""Attributes that this libtensorflow does not know, and would ignore.

TensorFlow gives a new attribute a default that means what the op did before. So one at its default
can go, and any other asks for something that the op here does not do.
"""

from __future__ import annotations

import re

from tfc.capi import protos
from tfc.graphdef import messages, registry

# What TensorFlow has added since the oldest release that tfc runs on: the ops, and the defaults.
_ADDED: dict[str, dict[str, dict[str, object]]] = {
    r"GatherNd|(Resource)?ScatterNd\w*|TensorScatter\w+": {"bad_indices_policy": {"s": b""}},
    "TensorListGetItem": {"Tshape": {"type": "DT_INT32"}},
    "(Experimental)?MapDataset": {"force_synchronous": {"b": False}},
    "ParallelMapDatasetV2": {"use_unbounded_threadpool": {"b": False}},
    "XlaCallModule|TPUReplicateMetadata": {"use_shardy_partitioner": {"b": False}},
    "BatchFunction": {
        "batch_padding_policy": {"s": b"PAD_UP"},
        "enable_batching_task_lazy_cancellation": {"b": False},
        "enable_priority_aware_batch_scheduler": {"b": False},
        "enable_priority_aware_batch_scheduler_resplit": {"b": False},
        "mixed_priority_policy": {"s": b"low_priority_padding_with_max_batch_size"},
        "num_warmup_batch_threads": {"i": 0},
        "per_criticality_batch_timeout_micros": {"list": {}},
    },
}


def is_at_default(op: str, key: str, value: protos.Message) -> bool:
    """Whether a later TensorFlow is known to give this attribute this value by default."""
    added = (defaults for ops, defaults in _ADDED.items() if re.fullmatch(ops, op))
    return any(key in defaults and value == protos.AttrValue(**defaults[key]) for defaults in added)


def drop_stated_defaults(meta_graph: protos.Message) -> None:
    """Remove those that are at the default in the file's own list of ops."""
    defaults = {}
    for op in meta_graph.meta_info_def.stripped_op_list.op:
        record = registry.find(op.name) if re.fullmatch(r"[\w>.-]+", op.name) else None
        unknown = (a for a in op.attr if record and a.name not in record.attributes)
        if found := {a.name: a.default_value for a in unknown if a.HasField("default_value")}:
            defaults[op.name] = found
    for node in messages.all_nodes(meta_graph.graph_def) if defaults else ():
        for key, default in defaults.get(node.op, {}).items():
            if key in node.attr and node.attr[key] == default:
                del node.attr[key]


def describe(node: messages.Node, key: str) -> str:
    """Name an attribute with its value."""
    value = " ".join(str(node.attr[key]).split())
    return f"{key!r} of {node.op} ({value[:60]})"
