"""A whole network as one standard TFLite file."""

from __future__ import annotations

from collections.abc import Mapping

from tfc.capi import protos
from tfc.errors import UnimplementedError, listing
from tfc.graphdef.editor.rules import counted
from tfc.lite.flatbuffer import Flatbuffer
from tfc.lite.reading import DEFAULT_SIGNATURE
from tfc.passes.lower import assembly, quantizing
from tfc.passes.lower.fragments import Unsupported
from tfc.passes.lower.stages import Cutting
from tfc.passes.lower.support import Support
from tfc.passes.lower.table import LITERT
from tfc.passes.optimize.network import Network


def to_tflite(
    network: Network,
    shell: protos.Message,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    *,
    quantize: str | None = None,
    signature: str = DEFAULT_SIGNATURE,
) -> Flatbuffer:
    """Return a model whose signature has these keys for the network's arguments and results.

    Raises `UnimplementedError`, which lists the ops in the way. The network stays as it is.
    """
    quantizing.check(quantize)
    support = Support(network, shell)
    cutting, refused = Cutting(support), dict[tuple[str, str], list[str]]()
    for engine, names in cutting.parts:
        for name in () if engine == LITERT else names:
            reason = support.reasons.get(name, "only tfc's own kernel or TensorFlow runs it")
            refused.setdefault((support.nodes[name].op, reason), []).append(name)
    # An op that only reads such a tensor or sits in a loop is no cause of its own.
    causes = {key: names for key, names in refused.items() if "is inside a loop" not in key[1]}
    if causes:
        lines = (f"\n  {op}, {counted(names)}: {reason}" for (op, reason), names in causes.items())
        ops = listing(dict.fromkeys(op for op, _ in causes), 30)
        raise UnimplementedError(
            f"the model cannot be written as TFLite, because of these ops: {ops}. Choose inputs "
            f"and outputs that leave them out, or export a SavedModel.{''.join(list(lines)[:30])}"
        )
    try:
        fed = {key: support.tensor(edge) for key, edge in inputs.items()}
        results = [
            support.value(edge) if support.is_free(edge) else support.tensor(edge)
            for edge in outputs.values()
        ]
    except Unsupported as refusal:
        raise UnimplementedError(f"the model cannot be written as TFLite: {refusal}") from None
    fragments = [support.taken[name].fragment for _, names in cutting.parts for name in names]
    conditions = [one for fragment in fragments for one in fragment.conditions]
    ops_listed = assembly.listing_of(fragments, results, quantize)
    built = assembly.Assembly(support, ops_listed, fed, conditions, for_calls=False)
    support.taken.clear()  # They refer back to it, and would keep the weights in memory.
    return built.flatbuffer(list(outputs), signature)
