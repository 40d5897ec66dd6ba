"""What other libraries rely on: the namespace's form, NumPy's calls, Hypothesis and einops."""

import inspect
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.array_api import make_strategies_namespace

import tfc
from tests.arrays.peer import MODES, agree, quick, strict
from tests.support import skip_unless_borrowing
from tfc import xp

VALUES = np.array([[[3.0, -1.25, 2.0], [0.0, 5.5, 4.0]]])
THEIRS_ALONE = {"Device", "ArrayAPIStrictFlags", "fft", "linalg", "isin", "broadcast_shapes"}


def test_every_name_of_the_standard_with_its_parameters():
    names = [n for n in strict.__all__ if n not in THEIRS_ALONE and "strict_flags" not in n]
    assert set(names) - set(xp.__all__) <= {"__version__"}
    for name in filter(lambda name: inspect.isfunction(getattr(strict, name)), names):
        ours = inspect.signature(getattr(xp, name)).parameters
        theirs = inspect.signature(getattr(strict, name)).parameters
        assert len(ours) >= len(theirs), name
        for own, their in zip(ours.values(), theirs.values(), strict=False):
            assert own.kind in (their.kind, their.POSITIONAL_OR_KEYWORD), name
            assert own.name == their.name or their.kind is their.POSITIONAL_ONLY, name
            if isinstance(their.default, int | float | str):
                assert own.default == their.default, name
        assert pickle.loads(pickle.dumps(getattr(xp, name))) is getattr(xp, name)


def test_arrays_name_their_namespace(g):
    for x in xp.ones(1), g.constant(1), g.variable(1):
        assert x.__array_namespace__() is x.__array_namespace__(api_version="2024.12") is xp
    with pytest.raises(ValueError, match=r"2024\.12"):
        x.__array_namespace__(api_version="2031.12")


def test_devices(g):
    info, x = xp.__array_namespace_info__(), xp.ones(2)
    assert x.device == info.default_device() and x.device in info.devices()
    for device in info.devices():
        made = [x.to_device(device), xp.eye(2, device=device), xp.asarray(x, device=device)]
        assert {y.device for y in made} == {device}
    with pytest.raises(tfc.InvalidArgumentError):
        xp.zeros(1, device="cpu:99")
    assert xp.zeros(2, device="cpu:1", graph=g).device == "/device:CPU:1"


def test_handles_convert_to_pythons_values():
    x = xp.asarray([[1, 2], [3, 4]])
    one = x[0, 1]
    assert (int(one), float(one), complex(one), bool(one), "abc"[one]) == (2, 2, 2, True, "c")
    assert [row.tolist() for row in x] == x.tolist() and len(x) == 2 and 3 in x and 5 not in x
    assert (x == None) is False  # noqa: E711
    for mistake in int, hash, lambda x: len(x[0, 0]), lambda x: operator.index(x[0, 0] / 1):
        with pytest.raises(TypeError):
            mistake(x)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)


def test_a_copy_leaves_borrowed_memory():
    skip_unless_borrowing()
    source = tfc.empty((2,), "f")
    source[:] = 1
    x = xp.from_dlpack(source, copy=False)
    copies = [x.copy(), xp.asarray(x, copy=True), xp.reshape(x, (2,), copy=True)]
    source[:] = 2
    assert xp.asarray(x) is x and x.tolist() == [2, 2]
    assert all(y.tolist() == [1, 1] for y in copies)


@quick
@given(st.data())
def test_hypothesis_can_draw_our_arrays(data):
    drawn = make_strategies_namespace(xp)
    dtype, shape = data.draw(drawn.scalar_dtypes()), data.draw(drawn.array_shapes(min_side=0))
    x = data.draw(drawn.arrays(dtype, shape))
    assert (x.dtype, x.shape) == (dtype, shape)


METHODS = """
x.reshape(3, 2); x.reshape((-1,)); x.ravel(); x.flatten(); x.T; x.mT; x.transpose(1, 0, 2)
x.transpose((2, 0, 1)); x.swapaxes(0, -1); x.squeeze(0); x.astype(np.int32); x.astype("float32")
x.sum(); x.sum(1, keepdims=True); x.prod(-1); x.mean((0, 1)); x.mean(dtype="float32"); x.std()
x.var(2, ddof=1); x.max(1); x.min(); (x > 0).all(2); x.any(); (x > 0).sum(); (x > 0).mean()
x.argmax(); x.argmin(1); x.argsort(); x.cumsum(); x.cumprod(2); x.clip(0, 3); x.clip(max=1)
x.round(); x.round(1); x.repeat(2); x.take([4, 0]); x.take([[1]], 2); x.nonzero(); x.copy()
x.conj(); x.real; x.imag; x.dot(x[0, 0]); x.dot(x.mT); x[0].dot(2.0)
"""
CALLS = """
np.sum(x); np.sum(x, 1); np.sum(a=x, axis=1, out=None, keepdims=True); np.mean(x, axis=-1)
np.std(x, 2, None, None, 1); np.var(x, ddof=1); np.amax(x, 1); np.argmin(x, 2); np.all(x, 0)
np.concatenate([x, x], 1); np.concatenate((VALUES, x), axis=None); np.stack([x, x], axis=1)
np.vstack([x[0, 0], x[0]]); np.hstack([x, x]); np.split(x, 3, -1); np.split(x, [1], axis=2)
np.reshape(x, (2, 3)); np.transpose(x); np.moveaxis(x, 0, 2); np.expand_dims(x, (0, 4))
np.squeeze(x, 0); np.flip(x, 1); np.roll(x, 1, 2); np.tile(x, 2); np.tile(x, reps=(2, 1))
np.repeat(x, 2, 1); np.broadcast_to(x, (2, 2, 3)); np.where(x > 0, x, 0); np.where(x > 3)
np.clip(x, 0, None); np.sort(x, None); np.argsort(x, kind="stable"); np.cumsum(x, 1); np.diff(x, 2)
np.take(x, [0], 1); np.take_along_axis(x, np.argsort(x), -1); np.triu(x, 1); np.zeros_like(x)
np.full_like(x, 3); np.dot(x, x[0].T); np.outer(x, x); np.tensordot(x, x, 3); np.round(x, 1)
np.searchsorted(np.sort(x[0, 0]), x, "right"); np.count_nonzero(x, 1); np.meshgrid(x[0, 0], x[0, 1])
np.exp(x); np.arctan2(x, 2); np.abs(x); np.maximum(VALUES, x); np.power(x, 2); np.isnan(x)
np.matmul(x, x.mT); VALUES * x; VALUES[0].T @ x; np.float64(2) - x; VALUES < x; VALUES != x
np.ma.array(VALUES) + x; np.astype(x, "int8"); np.invert(x > 0); np.nonzero(x); np.ravel(x)
"""


@pytest.mark.skipif(np.__version__ < "2.1", reason="NumPy lacks some of these")
@pytest.mark.parametrize("line", (METHODS + CALLS).replace("\n\n", "\n").strip().splitlines())
def test_numpys_methods_and_functions(line):
    def function(_, x):
        results = [eval(code, globals(), {"x": x}) for code in line.split("; ")]
        return [y for r in results for y in (r if isinstance(r, list | tuple) else [r])]

    agree(function, VALUES, peer=np, close=True)


def test_without_a_counterpart_numpy_gets_values_or_refuses(g):
    x, output = xp.asarray(VALUES), g.constant(VALUES)
    for call in np.median, np.cbrt, np.add.reduce, lambda x: np.sum(x, where=VALUES > 0):
        np.testing.assert_array_equal(call(x), call(VALUES))
        with pytest.raises(TypeError, match="no counterpart"):
            call(output)
    assert np.allclose(x, VALUES) and np.array_equal(x, x)
    assert (np.shape(output), np.ndim(output), np.size(output)) == ((1, 2, 3), 3, 6)
    total = np.zeros_like(VALUES)
    total += x
    assert total.tolist() == VALUES.tolist()
    for write in lambda: np.exp(VALUES, out=x), lambda: np.copyto(x, 0), lambda: np.put(x, 0, 1):
        with pytest.raises(TypeError, match="cannot write"):
            write()


def test_einops():
    einops = pytest.importorskip("einops.array_api")

    def function(_, x):
        packed, shapes = einops.pack([x, x[:, :, 0, 0]], "b h *")
        return [
            einops.rearrange(x, "b (h p) (w q) c -> b (h w) (p q c)", p=2, q=3),
            einops.rearrange([x, x], "n b h w c -> (b n) c h w"),
            einops.repeat(x, "b h w c -> b (h 2) w r c", r=3),
            *(einops.reduce(x, "b (h 2) w c -> b h c", how) for how in ("mean", "max", "sum")),
            packed,
            *einops.unpack(packed, shapes, "b h *"),
        ]

    values = np.arange(96.0).reshape(2, 4, 6, 2)
    agree(function, values, modes=MODES[:2], peer=np)
    assert einops.asnumpy(xp.asarray(values)).tolist() == values.tolist()
