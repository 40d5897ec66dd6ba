"""Deciding whether a session places the whole graph, or only what each run needs.

TensorFlow's graph optimiser runs only on a whole graph, where an op without a kernel fails all
runs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tfc.graph import internals
from tfc.graph.graph import Graph
from tfc.graphdef import kinds, messages
from tfc.graphdef.kernels import Kernel, kernels, lacks_kernel
from tfc.runtime.options import SessionOptions


def needs_whole_graph(options: SessionOptions, graph: Graph | None) -> bool:
    """Choose for a user who has not. `graph` is None where libtensorflow is about to load it."""
    if graph is None or options.target or options.config.graph_options.HasField("rewrite_options"):
        return True
    functions = internals.function_defs(graph).values()
    inner = [node for function in functions for node in function.node_def]
    ops = [(op.type, op.get_attr) for op in graph]
    ops += [(node.op, partial(messages.attribute, node)) for node in inner]
    gains = any(_gains(op_type, attribute) for op_type, attribute in ops)
    return gains and not any(lacks_kernel(op_type, cache(attribute)) for op_type, attribute in ops)


def _gains(op_type: str, attribute: Callable[[str], Any]) -> bool:
    # Loops and training steps run long enough to repay the optimiser.
    if op_type in kinds.WHILES or op_type in kinds.OPTIMIZER_STEPS:
        return True
    # A variable stays where its first run put it, so the placer has to see such a write at once.
    return op_type in kinds.VARIABLE_WRITES and _misses_gpu(op_type, cache(attribute))


def _misses_gpu(op_type: str, attribute: Callable[[str], Any]) -> bool:
    """Whether libtensorflow is built for GPUs, but cannot run this op on one."""
    if not _kernels_off_cpu("MatMul"):
        return False
    return not any(
        kernel.accepts(**{name: attribute(name) for name in kernel.constraints})
        for kernel in _kernels_off_cpu(op_type)
    )


@cache
def _kernels_off_cpu(op_type: str) -> list[Kernel]:
    return [kernel for kernel in kernels(op_type) if kernel.device_type in ("GPU", "DEFAULT")]
