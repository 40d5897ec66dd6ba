"""`tfc inspect`."""

from __future__ import annotations

import argparse
import json
from typing import Any

from tfc.cli import flags
from tfc.cli.commands import facts, inner, inspect_tflite, outside_effects
from tfc.cli.commands.outside_effects import Finding, findings
from tfc.cli.outputs import inspection
from tfc.cli.outputs.console import complain, one_line
from tfc.errors import Error, listing
from tfc.formats.records import Source
from tfc.graphdef import messages
from tfc.graphdef.features import parsed_features
from tfc.loading import preparing, steps
from tfc.loading.arguments import LoadArguments
from tfc.loading.own_graph import OwnGraph
from tfc.loading.restoring import Prepared, plan_restore
from tfc.loading.signatures import CALL, DEFAULT, read_signatures
from tfc.loading.starting import Optimized
from tfc.models.model import Model, model_of, router_of
from tfc.programs.session import Signature

_HARMLESS_ON_LOAD = (outside_effects.READS, outside_effects.PRINTS)


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--tensors", action="store_true", help="list the layers or inner tensors, with their shapes"
    )
    parser.add_argument(
        "--no-load", action="store_true", help="only read the file, and run none of its ops"
    )
    flags.add_model(parser)


def execute(args: argparse.Namespace) -> int:
    """Describe the model. The exit code is 1 if it was to be loaded and could not be."""
    arguments = LoadArguments.checked(**flags.load_keywords(args))
    steps.open_libraries(arguments)
    with steps.read(args.model, arguments) as source:
        examine = inspect_tflite.examine if source.kind == "TFLite" else _examine
        report = examine(source, arguments, load=not args.no_load, tensors=args.tensors)
    text = json.dumps(report, indent=2) if args.json else "\n".join(inspection.lines(report))
    print(text, flush=True)
    if report["error"]:
        complain(report["error"])
    return int(bool(report["error"]))


def _examine(
    source: Source, arguments: LoadArguments, *, load: bool, tensors: bool
) -> dict[str, Any]:
    """Take the steps of a load, with a look at what it is about to run before the import."""
    report = facts.of_source(source)
    shown = facts.shown_tensors(source, arguments.signature, arguments.inputs, arguments.outputs)
    report.update(facts.of_declared(shown, messages.index(source.graph_def)))
    report.update(outside=[], loaded=False, repairs=[], stages=[], error=None)
    features = parsed_features(source.graph_def)
    when = _when_without_loading(source, arguments, shown)
    prepared = None
    try:
        prepared = _prepare(source, arguments)
    except Error as error:
        report["error"] = one_line(error) if load else None
        # Once the obstacle is gone, loading could run any of them.
        when = {found: moment or "unknown" for found, moment in when.items()}
    if tensors:  # After the repairs, so that the shapes can be worked out.
        report["tensors"] = inner.described(source, shown.fetched)
    on_load = findings(source.graph_def, prepared.restore.targets) if prepared else []
    when.update(dict.fromkeys(on_load, "load"))
    report["outside"] = [{**found._asdict(), "runs_on": moment} for found, moment in when.items()]
    risky = [found for found in on_load if found.effect not in _HARMLESS_ON_LOAD]
    if load and risky:
        names = listing(sorted(f"{found.node!r} ({found.effect})" for found in risky))
        complain(f"warning: the model was not loaded, since that would run {names}")
    elif load and prepared:
        report.update(_facts_of_loading(prepared, arguments, report["signatures"]))
    for described in (report, *report["signatures"].values()):
        for each in described["inputs"]:
            if each["tensor"] in features:
                each["features"] = facts.of_features(features[each["tensor"]])
    return report


def _when_without_loading(
    source: Source, arguments: LoadArguments, shown: Signature
) -> dict[Finding, str | None]:
    """Return every op with an outside effect, and what may run it other than this very load."""
    graph_def = source.graph_def
    when: dict[Finding, str | None] = dict.fromkeys(findings(graph_def))
    if not when:
        return when
    signatures = list(read_signatures(source.meta_graph).values())
    if len(signatures) > 1:  # Loading another signature may initialise other variables.
        nodes = messages.index(graph_def)
        needed = messages.ancestors(nodes, [t for each in signatures for t in each.fetched])
        try:
            widest = findings(
                graph_def, plan_restore(source, nodes, needed, arguments.init_ops).targets
            )
        except Error:
            widest = list(when)
        when.update(dict.fromkeys(widest, "unknown"))
    for tensors in (shown, *signatures):
        when.update(dict.fromkeys(findings(graph_def, tensors.fetched, tensors.fed), "call"))
    return when


def _prepare(source: Source, arguments: LoadArguments) -> Prepared:
    signatures = read_signatures(source.meta_graph)
    undecided = source.kind == "SavedModel" and not (arguments.signature or arguments.outputs)
    if undecided and signatures and signatures.keys().isdisjoint((DEFAULT, CALL)):
        # Looking is how one chooses, so any signature will do for seeing whether it loads.
        arguments = arguments._replace(signature=next(iter(signatures)))
    return preparing.prepare(source, None, arguments)


def _facts_of_loading(
    prepared: Prepared, arguments: LoadArguments, declared: dict[str, Any]
) -> dict[str, Any]:
    """Return what loading adds: inferred shapes, repairs and stages."""
    own = OwnGraph(prepared, arguments._replace(optimize=False))
    try:
        with model_of(own, Optimized.none(None)) as model:
            if arguments.optimize:  # This signature alone. It computes only pure ops' constants.
                router_of(model).optimize()
            signatures = {
                name: _tensors_of(each, prepared.signatures[name])
                for name, each in model.signatures.items()
            }
            return {
                **_tensors_of(model, prepared.tensors),
                "signatures": {**declared, **signatures},
                "loaded": True,
                "stages": facts.of_stages(model.stages),
                "repairs": list(model.repairs),
            }
    except Error as error:
        return {"error": one_line(error)}


def _tensors_of(model: Model, tensors: Signature) -> dict[str, list[dict[str, Any]]]:
    described = facts.of_specs(tensors, model.inputs, model.outputs)
    for each in described["inputs"]:
        each["optional"] = each["name"] not in model.required_inputs
    return described
