"""Lowering a graph, running its stages, and comparing them with libtensorflow."""

import numpy as np
import pytest

import tfc
from tfc.graphdef.names import tensor_name
from tfc.lite import library
from tfc.lite.interpreter import Interpreter
from tfc.passes.lower import stages
from tfc.passes.optimize.pipeline import Endpoint, Optimizer
from tfc.programs.kernels import on_kernels

needs_litert = pytest.mark.skipif(not library.installation(), reason="needs ai-edge-litert")


def optimizer_of(graph, inputs, outputs, simplify=True):
    """Return the optimiser of the network between tensors of a frozen graph."""
    ends = ([Endpoint(x.name, x.dtype, x.shape) for x in side] for side in (inputs, outputs))
    optimizer = Optimizer(graph.to_graph_def(), *ends, lambda nodes: {}, None)
    if simplify:
        optimizer.simplify(on_cpu=True)
    return optimizer


def network_of(graph, inputs, outputs, simplify=True):
    """Return that network, and its shell."""
    optimizer = optimizer_of(graph, inputs, outputs, simplify)
    return optimizer.network, optimizer.shell


class Staged:
    """Runs a graph's stages one after another."""

    def __init__(self, graph, inputs, outputs, simplify=True, quantize=None, threads=None):
        optimizer = optimizer_of(graph, inputs, outputs, simplify)
        network, shell = optimizer.network, optimizer.shell
        self.fed, self.fetched = list(network.arguments), list(network.results)
        self.stages = stages.lower(network, shell, quantize=quantize)
        self.engines = [stage.engine for stage in self.stages]
        self.interpreters = {
            i: Interpreter(x.flatbuffer, threads=threads)
            for i, x in enumerate(self.stages)
            if x.flatbuffer
        }
        for interpreter in self.interpreters.values():
            interpreter.prepare()
        if "tensorflow" in self.engines:
            self.rest = tfc.Graph()
            self.rest.import_graph_def(optimizer.as_stock_graph(feed_weights=False)[0])
            self.session = tfc.Session(self.rest)

    def __call__(self, *feeds):
        values = dict(zip(self.fed, map(np.asarray, feeds), strict=True))
        for index, stage in enumerate(self.stages):
            given = [np.asarray(values[edge]) for edge in stage.inputs]
            if stage.engine == "litert":
                found = self.interpreters[index].run(given)
            elif stage.engine == "tensorflow":
                fed = dict(zip(map(tensor_name, stage.fed), given, strict=True))
                targets = [self.rest.operation(name) for name in stage.targets]
                found, _ = self.session.run([list(map(tensor_name, stage.outputs)), targets], fed)
            else:
                found = on_kernels(stage.calls, [], [], "it", tfc.SessionOptions()).run(given, None)
            values.update(zip(stage.outputs, found, strict=True))
        return [np.asarray(values[edge]) for edge in self.fetched]

    def kernels_run(self, *feeds):
        """Return the kernels of a call to a model of one stage."""
        (stage,), values = self.stages, dict(zip(self.fed, feeds, strict=True))
        return [x.kernel for x in self.interpreters[0].profile([values[e] for e in stage.inputs])]


def assert_same(found, wanted, tolerance=1e-5, elementwise=False):
    """NaN and infinity must be in the same places."""
    wanted = np.asarray(wanted)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(found, wanted)
    else:
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-30)
        np.testing.assert_allclose(
            found, wanted, tolerance, 1e-36 if elementwise else tolerance * largest
        )


def compare(inputs, outputs, feed_sets, *, simplify=True, reference=None, **tolerances):
    """Check that stages give what libtensorflow gives, or fail as it does, and return them."""
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    graph = outputs[0].graph
    staged = Staged(graph, inputs, outputs, simplify)
    with tfc.Session(graph) as session:
        for feeds in feed_sets:
            try:
                wanted = session.run(reference or outputs, dict(zip(inputs, feeds, strict=True)))
            except tfc.InvalidArgumentError:
                with pytest.raises(tfc.InvalidArgumentError):
                    staged(*feeds)
                continue
            for pair in zip(staged(*feeds), wanted, strict=True):
                assert_same(*pair, **tolerances)
    return staged


def frozen(model):
    """Return a loaded model as a frozen graph, with its inputs and outputs."""
    graph = tfc.Graph()
    names = [
        {f"{side}_{i}": key for i, key in enumerate(keys)}
        for side, keys in (("fed", model.inputs), ("fetched", model.outputs))
    ]
    graph.import_graph_def(tfc.freeze(model, names[1], inputs=names[0] or None))
    return graph, *([graph.output(f"{name}:0") for name in side] for side in names)
