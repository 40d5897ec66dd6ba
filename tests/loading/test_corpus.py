"""Every real model does what its case says."""

import pickle

import numpy as np
import pytest

import tfc
from tests.support import Case, corpus_names

RUNNABLE = corpus_names(expect=("runs", "needs_repair"))


@pytest.mark.parametrize("name", RUNNABLE)
def test_matches_the_reference(name):
    case = Case(name)
    with case.load() as model:
        results = model.run(case.feed_values())
        case.check([results[key] for key in case.fetches])
        assert model.repairs or case.expect == "runs"


@pytest.mark.parametrize("name", corpus_names(expect=("runs",), kind=("graphdef", "graphdef_text")))
def test_finds_the_inputs_by_itself(name):
    case = Case(name)
    with case.load(inputs=None) as model:
        found = {key if ":" in key else f"{key}:0" for key in model.inputs}
        assert found >= set(case.feeds) or "feed_internal_tensor" in case.traits
        results = model.run(case.feed_values())
        case.check([results[key] for key in case.fetches])


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("cppflow_frozen", ["x"], ["Identity"]),
        ("konduit_lenet", ["input"], ["output"]),
        ("mlnet_cifar_ckpt", ["Input"], ["add_1"]),
        ("fsrcnn_ckpt", ["IteratorGetNext"], ["NCHW_output"]),
        ("minigo", ["pos_tensor"], ["policy_output", "value_output"]),
        ("kws_ds_cnn", ["wav_data"], ["labels_softmax"]),
        ("haskell_mnist_init", ["x-input"], ["Wx_b/Softmax"]),
        ("rust_two_tags", ["x"], ["out"]),
    ],
)
def test_needs_no_names(name, inputs, outputs):
    case = Case(name)
    with tfc.load(case.path, init_ops=case.init_ops or None) as model:
        assert (list(model.inputs), list(model.outputs)) == (inputs, outputs)


def test_the_keras_file_opens():
    with Case("wrong_keras_h5").load() as model:
        (spec,) = model.inputs.values()
        assert np.isfinite(model(np.ones([size or 2 for size in spec.shape]))).all()


@pytest.mark.parametrize(
    "name", sorted({*corpus_names(expect=("refused",))} - {"wrong_keras_h5", "wrong_tflite"})
)
def test_refusal_names_the_cause(name):
    case = Case(name)
    with pytest.raises(tfc.Error) as caught:
        case.load(repair="tensorrt" not in case.traits)  # It holds its original ops too.
    message = str(caught.value).replace(str(case.path), "").lower()
    assert all(word.lower() in message for word in case.must_mention)


def test_a_tensorrt_graph_gives_what_its_original_does():
    original = Case("minigo")
    with Case("minigo_tensorrt").load() as model:
        original.check(model.run(original.feed_values()).values())
        assert any("TRTEngineOp" in repair for repair in model.repairs)


@pytest.mark.parametrize(
    "name", ["faced_corrector", "fsrcnn_ckpt", "serving_counter", "migraphx_conv_nchw"]
)
def test_a_pickled_model_gives_the_same(name):
    case = Case(name)
    with case.load() as model, pickle.loads(pickle.dumps(model)) as copy:
        assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
        assert copy.repairs == model.repairs
        model.close()
        results = copy.run(case.feed_values())
        case.check([results[key] for key in case.fetches])
