"""Ops that have left TensorFlow or need a GPU, and which of them have stand-ins."""

from __future__ import annotations

from tfc.capi import protos
from tfc.graphdef import kinds, messages, registry

_TENSORRT = kinds.Kind("TRTEngineOp")
_CUDNN = kinds.Kind(r"CudnnRNN(ParamsSize|CanonicalToParams|ParamsToCanonical)?(V\d)?")
# TensorFlow Addons took these over from tf.contrib.
_CONTRIB = kinds.Kind(
    "(Addons>)?(ImageProjectiveTransform(V2)?|AdjustHsvInYiq|ImageConnectedComponents"
    "|GatherTree|Resampler)"
)
_ANY = _TENSORRT | _CUDNN | _CONTRIB


def replace(graph_def: protos.Message, *, on_gpu: bool) -> list[str]:
    """Rewrite such ops in place, and return a sentence for each kind. An op library comes first."""
    present = {node.op for node in messages.all_nodes(graph_def)}
    ops = [op for op in sorted(present) if op in _ANY and not _can_run(op, on_gpu)]
    if not ops:
        return []
    from tfc.passes.repair import contrib, cudnn
    from tfc.passes.repair.stand_ins import Replacer

    replacer, rules = Replacer(graph_def), []
    for op in ops:
        if op in _TENSORRT:
            rules += replacer.tensorrt_rules()
        elif op in _CUDNN:
            rules.append(replacer.rule(op, cudnn.recipe, "needs a GPU"))
        else:
            rules.append(replacer.rule(op, contrib.recipe, "is no longer part of TensorFlow"))
    return replacer.apply(rules)


def _can_run(op_type: str, on_gpu: bool) -> bool:
    return registry.find(op_type) is not None and (on_gpu or op_type in _CONTRIB)
