"""Where NumPy copies, a result does not follow later writes to memory that DLPack lends."""

import copy
import inspect

import numpy as np
import pytest

import tfc
from tfc import xp
from tfc.capi import ffi
from tfc.handles import dlpack

ALONE = [
    name
    for name in xp.__all__
    if inspect.isfunction(function := getattr(xp, name))
    and [p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    == ["x"]
    and hasattr(np, name)
    and name not in ("empty_like", "from_dlpack")
]
CALLS = [f"np.{name}(x)" for name in ALONE] + [
    *(f"xp.{name}(x)" for name in ALONE),
    *(f"x.{name}(axis={at})" for name in ("sum", "prod", "max", "min", "mean") for at in ((), 0)),
    *(f"x.{name}(0)" for name in ("all", "any", "cumsum", "cumprod")),
    *"""
    +x; abs(x); x.flatten(); x.copy(); copy.copy(x); x.astype(x.dtype); x.round(); x.clip(None, 9)
    x.repeat(1); x.repeat(1, 0); x.take([0], 0); x.take(0, 0); x.dot(1); x**1; x + 0; x * 1
    x[0]; x[[0]]; x[True]; x[np.array(0)]; x[x == x]; x[(0,) * x.ndim]; next(iter(x))
    xp.concat([x]); xp.concat([x], axis=None); xp.concat([x, x[:0]]); xp.stack([x]); xp.asarray([x])
    np.vstack([x]); np.hstack([x]); xp.tile(x, (1,)); xp.tile(x, ()); xp.roll(x, 0)
    xp.roll(x, (), axis=()); xp.diff(x, n=0); xp.meshgrid(x)[0]; xp.unstack(x)[0]; np.copy(x)
    xp.tril(x, k=99); xp.triu(x, k=-99); xp.where(True, x, x); xp.asarray(x, copy=True)
    xp.full((), x); xp.full_like(x, x); xp.linspace(x, x, 1); np.array(x); np.outer(x, 1)
    xp.unique_all(x).values; xp.unique_counts(x).values; xp.tensordot(x, x, axes=0); np.sort(x, 0)
    """.replace("\n", ";").split(";"),
]


def results(call, x, namespace):
    return eval(call.strip(), {"np": np, "xp": namespace, "copy": copy, "x": x})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (1,), (16,), (1, 16)])
def test_no_result_shares_memory_unless_numpys_does(shape, dtype):
    values = np.ones(shape, dtype)
    x = tfc.TensorHandle(values)
    shared, compared = [], 0
    for call in filter(str.strip, CALLS):
        try:
            theirs, ours = results(call, values, np), results(call, x, xp)
        except (TypeError, ValueError, LookupError, AttributeError, tfc.Error):
            continue  # Not for this shape or dtype, or not in this NumPy.
        if isinstance(ours, tfc.TensorHandle) and not np.shares_memory(theirs, values):
            compared += 1
            shared += [call] * np.shares_memory(np.asarray(ours), np.asarray(x))
    assert compared > 50 and not shared


def test_a_write_shows_in_views_and_not_in_copies():
    x = xp.zeros((1, 4, 4, 1))
    copies = [x.flatten(), +x, xp.concat([x]), tfc.image.resize(x, (4, 4))]
    copies.append(tfc.nn.dropout(x, 0.0))
    views = [x.ravel(), x[0], x.real]
    lent = dlpack.Loan(x.__dlpack__())
    ffi.cast("float*", lent.start)[0] = 7
    assert [float(y.sum()) for y in copies + views] == [0] * 5 + [7] * 3
