"""`tfc.torch.Module`, against PyTorch's own autograd."""

import copy

import numpy as np
import pytest

import tfc
from tests.serving.models import save_version, scaling

torch = pytest.importorskip("torch")
W = np.random.default_rng(0).normal(size=(3, 2))


def module_of(function, dtype=tfc.float64):
    g = tfc.Graph()
    g.identity(function(g, g.placeholder(dtype, (None, 3), name="x")), name="y")
    return tfc.torch.Module(tfc.load(g.to_bytes(), outputs="y"))


def given(*shape, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(1).normal(size=shape), dtype=dtype).requires_grad_()


def test_first_and_second_derivatives():
    module = module_of(lambda g, x: g.tanh(x @ W))
    assert torch.autograd.gradcheck(module, given(2, 3))
    assert torch.autograd.gradgradcheck(module, given(2, 3))


def test_layers_before_the_model_train_as_before_a_native_one():
    gradients = []
    for last in (module_of(lambda g, x: g.tanh(x @ W)), lambda x: (x @ torch.tensor(W)).tanh()):
        torch.manual_seed(0)
        first = torch.nn.Linear(5, 3).double()
        result = last(first(given(4, 5)))
        (result.clone() if gradients else result).relu_().square().sum().backward()
        gradients.append(first.weight.grad)
    torch.testing.assert_close(*gradients)


def test_several_inputs_and_outputs_of_several_types():
    g = tfc.Graph()
    a, b = (g.placeholder(tfc.float32, (None,), name=name) for name in "ab")
    n, text = g.placeholder(tfc.int32, (), name="n"), g.placeholder(tfc.string, (), name="text")
    ends = [a * b * g.cast(n, tfc.float32), g.square(a), g.arg_max(a, 0), g.identity(text)]
    model = tfc.load(g.to_bytes(), ["a", "b", "n", "text"], [end.name for end in ends])
    module, x, y = tfc.torch.Module(model), given(3), given(3, dtype=torch.float32)
    product, square, best, word = module(x, y, text="hi", n=torch.tensor(2))
    assert not best.requires_grad and word == b"hi"
    product.sum().backward(retain_graph=True)
    torch.testing.assert_close((x.grad.float(), y.grad), (2 * y.detach(), 2 * x.detach().float()))
    assert torch.autograd.grad(square.sum(), [x, y], allow_unused=True)[1] is None


def test_the_backward_pass_sees_the_same_random_numbers():
    module = module_of(lambda g, x: x * g.random_uniform(g.shape(x), tfc.float64))
    y = module(x := given(4, 3))
    y.sum().backward()
    torch.testing.assert_close(x.grad, (y / x).detach())


def test_random_numbers_that_cannot_be_repeated_are_an_error():
    def noisy(g, x):
        noise = g.cond(g.size(x) > 0, lambda: g.random_uniform([3], tfc.float64), lambda: x[0])
        return x * g.stop_gradient(noise)

    with pytest.raises(tfc.GradientError, match="other results in the backward pass"):
        module_of(noisy)(given(4, 3)).sum().backward()


def test_a_saved_model_with_variables_and_a_copy_of_it(tmp_path):
    save_version(tmp_path / "net", 5)
    module = tfc.torch.Module(tfc.load(tmp_path / "net"))
    for each in (lambda: module, lambda: copy.deepcopy(module)):
        each()(x := given(2, 3)).sum().backward()
        assert x.grad.tolist() == [[5] * 3] * 2
    assert list(module.parameters()) == [] and "'y'" in repr(module)


def test_bfloat16():
    y = module_of(lambda g, x: x + x, tfc.bfloat16)(x := given(1, 3, dtype=torch.bfloat16))
    y.sum().backward()
    assert torch.equal(y, x + x) and x.grad.tolist() == [[2] * 3]


def test_other_fronts_run_without_gradients():
    module = tfc.torch.Module(tfc.load(scaling()).batched())
    with torch.no_grad():
        assert module(torch.ones(1, 3, requires_grad=True)).tolist() == [[2] * 3]
    with pytest.raises(tfc.GradientError, match="plain Model"):
        module(given(1, 3))
    with pytest.raises(TypeError, match=r"tfc\.load"):
        tfc.torch.Module("model.pb")
