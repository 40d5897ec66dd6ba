"""Exported files, run by LiteRT's own Python interpreter."""

import pytest

import tfc
from tests.lite.opening import open_tflite
from tests.passes.lower.staging import assert_same, network_of
from tests.passes.lower.test_ops import ON_IMAGES, weights
from tests.passes.lower.test_rewrites import tokens, transformer
from tests.support import evaluate
from tfc.passes.lower.export import to_tflite

plain = pytest.importorskip("ai_edge_litert.interpreter")


def exported(inputs, outputs, **options):
    graph = next(iter(outputs.values())).graph
    network, shell = network_of(graph, list(inputs.values()), list(outputs.values()))
    ends = zip((inputs, outputs), (network.arguments, network.results), strict=True)
    return bytes(to_tflite(network, shell, *(dict(zip(*x, strict=True)) for x in ends), **options))


def runner(data, *key):
    return plain.Interpreter(model_content=data).get_signature_runner(*key)


@pytest.mark.parametrize("name", ON_IMAGES)
def test_each_op_runs_at_any_size(name):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, None, None, 4])
    built = ON_IMAGES[name](g, x)
    outputs = {f"y{i}": y for i, y in enumerate(built if isinstance(built, list) else [built])}
    data, ran = exported({"image": x}, outputs), 0
    run, ours = runner(data), open_tflite(data, trial=False)
    for shape in [(1, 5, 6, 4), (3, 5, 8, 4), (2, 8, 8, 4)]:
        try:
            wanted = evaluate(outputs, {x: weights(*shape)})
        except tfc.InvalidArgumentError:
            continue
        found, ran = run(image=weights(*shape)), ran + 1
        for key, again in zip(outputs, ours.run([weights(*shape)]), strict=True):
            assert_same(found[key], wanted[key])
            assert_same(again, wanted[key])
    assert ran


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_transformer_has_the_keys_and_checks_of_its_model(quantize):
    (ids, mask), y = transformer(tfc.Graph())
    outputs = {"z": y, "a": y[:, 0], "ids": ids}
    data = exported({"words": ids, "mask": mask}, outputs, quantize=quantize, signature="embed")
    listed = plain.Interpreter(model_content=data).get_signature_list()
    assert listed == {"embed": {"inputs": ["mask", "words"], "outputs": ["a", "ids", "z"]}}
    run = runner(data, "embed")
    for shape in ((1, 5), (3, 9)):
        words, shown = tokens(*shape)
        found = run(words=words, mask=shown)
        for key, wanted in evaluate(outputs, {ids: words, mask: shown}).items():
            assert_same(found[key], wanted, 0.05 if quantize else 1e-5)
    with pytest.raises(RuntimeError, match="out of bounds"):
        run(words=words + 50, mask=shown)


def test_a_refusal_lists_the_ops_in_the_way():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, 3])
    y = g.top_kv2(g.sin(g.sin(x, name="first"), name="second") + 1.0, 2)[0]
    with pytest.raises(tfc.UnimplementedError, match="these ops: Sin, TopKV2") as caught:
        exported({"x": x}, {"y": y})
    assert "Sin, 2 nodes ('first', 'second'): LiteRT's gives NaN" in str(caught.value)
    assert "AddV2" not in str(caught.value)
