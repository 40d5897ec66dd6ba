"""`tfc bench`."""

from __future__ import annotations

import argparse
import json
import re
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import tfc
from tfc.cli import flags
from tfc.cli.inputs import feeds, images
from tfc.cli.outputs.console import aligned, printable, size_text
from tfc.errors import Error, InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.models.model import source_of

if TYPE_CHECKING:
    from tfc.inputs.specs import TensorSpec

_WARM_UP_SECONDS = 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    group = parser.add_argument_group("timing (inputs that are not given are made up)")
    group.add_argument("--seconds", type=flags.seconds, default=2.0, help="how long (default: 2)")
    group.add_argument("--runs", type=flags.count, metavar="N", help="a number of calls instead")
    group.add_argument(
        "--batch", type=flags.count, metavar="N", help="a made-up input's first size"
    )
    group.add_argument("--size", type=flags.count, metavar="N", help="its other unknown sizes (64)")
    group.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,8,8",
        help="a made-up input's whole shape",
    )
    group.add_argument(
        "--compare",
        action="store_true",
        help="also time it with --no-optimize; with --quantize also in float, and show the error",
    )
    group.add_argument("--profile", action="store_true", help="show the slowest kernels of a call")
    group.add_argument("--json", action="store_true", help="print JSON, with times in seconds")
    flags.add_model(parser)
    feeds.add_flags(parser)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, equals, sizes = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected a name and sizes, like x=1,8,8; got {text!r}")
    return name, tuple(flags.count(size) for size in re.findall(r"[^,x\s]+", sizes))


def execute(args: argparse.Namespace) -> int:
    """Time the model, and return the exit code."""
    if args.compare and args.no_optimize:
        raise InvalidArgumentError("--compare times both ways, so leave --no-optimize out")
    start = time.perf_counter()
    with flags.load(args) as model:
        load = time.perf_counter() - start
        if args.compare and source_of(model).kind == "TFLite":
            raise InvalidArgumentError("a TFLite model runs in only one way; leave --compare out")
        images.follow(model, args)
        given = feeds.gather(model, args)
        if given.paths:
            raise InvalidArgumentError("bench times one set of inputs; give one file for each")
        absent = {key: model.inputs[key] for key in model.required_inputs if key not in given.fixed}
        for name, dims in args.shape:
            key = feeds.input_named(name, model.inputs)
            if key in given.fixed:
                raise InvalidArgumentError(f"--shape is for a made-up input, but {key!r} is given")
            absent[key] = model.inputs[key]._replace(shape=dims)
        _refuse_idle_sizes([spec.shape for spec in absent.values()], args)
        made_up = {key: _made_up(spec, args) for key, spec in absent.items()}
        values = {**made_up, **given.fixed}
        try:
            (first,) = _times(lambda: model.run(values), 1, 0)
        except Error as error:
            if not made_up:
                raise
            raise type(error)(
                f"the model fails on made-up values for {feeds.describe(absent)}; "
                f"give real ones as NAME=FILE. The cause: {error}"
            ) from None
        times = _warm_times(lambda: model.run(values), first, args)
        peak = _peak_memory()
        results = model.run(values) if args.compare and args.quantize else {}
        profile = model.profile(values) if args.profile else None
    figures = {
        "load": load,
        "first_call": first,
        "fastest": float(times.min()),
        "median": float(np.median(times)),
        "p99": float(np.percentile(times, 99)),
    }
    rate, more = float(1 / times.mean()), dict[str, Any]()
    if args.compare:
        figures["unoptimized_median"], _ = _other_way(args, values, optimize=False, cache=None)
    if results:
        figures["float_median"], exact = _other_way(args, values)
        more["int8_error"] = {key: _error(results[key], exact[key]) for key in exact}
    if profile is not None:
        more["profile"] = [op._asdict() for op in profile.ops]
    if args.json:
        shapes = {key: value.shape for key, value in values.items()}
        totals = {"runs": len(times), "calls_per_second": rate, "peak_memory_bytes": peak}
        print(json.dumps({"inputs": shapes, **figures, **totals, **more}))
        return 0
    rows = [
        (f"input {key}", shape_text(value.shape) + (", made up" if key in made_up else ""))
        for key, value in values.items()
    ]
    rows += [(name.replace("_", " "), _duration(value)) for name, value in figures.items()]
    if args.compare:
        rows.append(("speed-up", f"{figures['unoptimized_median'] / figures['median']:.2f}"))
    if results:
        rows.append(("int8 speed-up", f"{figures['float_median'] / figures['median']:.2f}"))
        rows += [(f"int8 error of {key}", _error_text(x)) for key, x in more["int8_error"].items()]
    rows.append(("calls a second", f"{rate:,.{0 if rate > 100 else 2}f} over {len(times):,} calls"))
    if peak:
        rows.append(("peak memory", size_text(peak)))
    print("\n".join(aligned(rows)))
    if profile is not None:
        print("", *map(printable, profile.table().splitlines()), sep="\n")
    return 0


def _other_way(
    args: argparse.Namespace, values: dict[str, Array], **changes: Any
) -> tuple[float, dict[str, Array]]:
    """Return the median time and the results in float, with some arguments of the load changed."""
    with tfc.load(
        args.model, **{**flags.load_keywords(args), "quantize": None, **changes}
    ) as model:
        (first,) = _times(lambda: model.run(values), 1, 0)
        times = _warm_times(lambda: model.run(values), first, args)
        return float(np.median(times)), model.run(values)


def _error(found: Array, exact: Array) -> dict[str, float | None]:
    """Real numbers get their largest error and a cosine; the rest, the share that differs."""
    if found.shape != exact.shape:
        return {"different": 1.0}
    if not dtypes.as_dtype(exact.dtype).is_floating:
        return {"different": float(np.mean(found != exact)) if exact.size else 0.0}
    is_finite = np.isfinite(exact)
    a, b = found[is_finite].astype(float), exact[is_finite].astype(float)
    with np.errstate(all="ignore"):
        cosine = 1.0 if np.array_equal(a, b) else a @ b / np.linalg.norm(a) / np.linalg.norm(b)
        figures = {"largest": np.abs(a - b).max(initial=0), "cosine": cosine}
    return {name: float(x) if np.isfinite(x) else None for name, x in figures.items()}


def _error_text(error: dict[str, float | None]) -> str:
    formats = {
        "different": "{:.1%} of the values differ",
        "largest": "at most {:.3g}",
        "cosine": "cosine {:.5f}",
    }
    return ", ".join(
        f"{name} undefined" if x is None else formats[name].format(x) for name, x in error.items()
    )


def _warm_times(call: Callable[[], object], first: float, args: argparse.Namespace) -> Array:
    if first < _WARM_UP_SECONDS or not args.runs:
        _times(call, args.runs, min(_WARM_UP_SECONDS, args.seconds))
    return np.array(_times(call, args.runs, args.seconds))


def _refuse_idle_sizes(
    shapes: list[tuple[int | None, ...] | None], args: argparse.Namespace
) -> None:
    """The times would be taken for those of a size that never ran."""
    for flag, axes in ("batch", slice(1)), ("size", slice(1, None)):
        size = getattr(args, flag)
        if size and not any(x is None or {None, size} & {*x[axes]} for x in shapes):
            raise InvalidArgumentError(
                f"--{flag} fills in an unknown size of a made-up input, and there is none. Leave "
                "it out, or give an input of the size that you want."
            )


def _made_up(spec: TensorSpec, args: argparse.Namespace) -> Array:
    if spec.shape is None:
        raise InvalidArgumentError(
            f"the model does not say what shape {spec.name!r} has. "
            f"Give it as {spec.name}=FILE, or add --shape {spec.name}=SIZE,SIZE,..."
        )
    unknown = [args.batch or 1] + [args.size or 64] * len(spec.shape)
    dims = [unknown[axis] if size is None else size for axis, size in enumerate(spec.shape)]
    if spec.dtype is dtypes.string:
        return np.full(dims, b"text", object)
    if spec.dtype.is_floating:
        return np.asarray(np.random.default_rng(0).random(dims), spec.dtype.numpy)
    return np.zeros(dims, spec.dtype.numpy)  # Integers may be indices, and 0 is always a valid one.


def _times(call: Callable[[], object], runs: int | None, seconds: float) -> list[float]:
    """Time `runs` calls or, without that, as many as start within `seconds`."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        times.append(end - start)
        if len(times) == runs or (runs is None and end >= deadline):
            return times


def _duration(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * factor:.3g} {unit}" if seconds * factor < 999 else f"{seconds:.4g} s"


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
