"""The libraries whose conventions `resize` follows, each behind one signature."""

from functools import cache

import numpy as np
import pytest

import tfc
from tests import support

_tf = cache(support.python_tensorflow)


def _conventions():
    for like, methods in tfc.image.METHODS.items():
        for method in methods:
            variants = [()]
            if like == "tensorflow" and method not in ("nearest", "area"):
                variants += [("antialias",)]
            if like == "tensorflow1":
                variants += [("align_corners",)]
            if like == "onnx":
                variants += [("align_corners",)] + [("antialias",)] * (method != "nearest")
            if like == "torch" and method in ("bilinear", "bicubic"):
                variants += [("antialias",), ("align_corners",), ("antialias", "align_corners")]
            for flags in variants:
                options = {"like": like, "method": method, **dict.fromkeys(flags, True)}
                yield "-".join((like, method, *flags)), options


CONVENTIONS = dict(_conventions())


def noise(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(0, 256, shape).astype(dtype)


def random_sizes(rng, count):
    """Pairs of an old and a new size: down to one pixel, up, down, and then mixed."""
    fixed = [((9, 14), (1, 1)), ((2, 3), (8, 9)), ((24, 36), (12, 12)), ((7, 9), (7, 9))]
    return fixed + [tuple(map(tuple, rng.integers(2, 60, (2, 2)).tolist())) for _ in range(count)]


def assert_alike(result, expected, options):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    tolerance = 1 if result.dtype.kind in "iu" else 1e-4 * max(1, np.abs(expected).max())
    if "nearest" in options["method"]:
        tolerance = 0
    np.testing.assert_allclose(result.astype("d"), expected.astype("d"), rtol=0, atol=tolerance)


def peer(x, size, like, **options):
    """Resize an HWC image with the library itself."""
    return _PEERS[like](x, tuple(size), **options)


def _tensorflow(x, size, method, antialias=False):
    return _tf().image.resize(x, size, method, antialias=antialias).numpy()


def _tensorflow1(x, size, method, align_corners=False):
    ops = _tf().raw_ops
    op = getattr(ops, "ResizeNearestNeighbor" if method == "nearest" else f"Resize{method.title()}")
    return op(images=x[None], size=size, align_corners=align_corners).numpy()[0]


def _pillow(x, size, method):
    # The order of its two passes, which tfc follows, changed in this release.
    pytest.importorskip("PIL", minversion="13")
    image = pytest.importorskip("PIL.Image")
    kind = image.Resampling[method.rstrip("3").upper()]
    planes = [image.fromarray(plane).resize(size[::-1], kind) for plane in x.transpose(2, 0, 1)]
    return np.stack(planes, axis=2)


def _opencv(x, size, method):
    cv2 = pytest.importorskip("cv2")
    kind = getattr(cv2, f"INTER_{method.removeprefix('bi').upper()}")
    return cv2.resize(x, size[::-1], interpolation=kind).reshape(*size, -1)


def _torch(x, size, method, **flags):
    torch = pytest.importorskip("torch")
    if method == "area" and x.dtype == np.uint8:  # PyTorch has none; tfc rounds its float result.
        return _torch(x.astype("f"), size, method).round().astype("uint8")
    planes = torch.from_numpy(x.transpose(2, 0, 1).copy()).unsqueeze(1)
    resized = torch.nn.functional.interpolate(planes, size, mode=method.replace("_", "-"), **flags)
    return resized[:, 0].numpy().transpose(1, 2, 0)


def onnx_resize(
    x, size=None, method="bilinear", *, scales=None, roi=None, runtime=True, **attributes
):
    """Resize an HWC image by ONNX Runtime, or else by ONNX's reference."""
    onnx = pytest.importorskip("onnx")
    if attributes.pop("align_corners", False):
        attributes["coordinate_transformation_mode"] = "align_corners"
    inputs = {"x": x.transpose(2, 0, 1)[None].astype("f")}
    for name, value, dtype in (("roi", roi, "f"), ("scales", scales, "f"), ("sizes", size, "q")):
        inputs[name] = None if value is None else np.array(value, dtype)
    names = [name if value is not None else "" for name, value in inputs.items()]
    feeds = {name: inputs[name] for name in names if name}
    helper, mode = onnx.helper, method.removeprefix("bi")
    node = helper.make_node("Resize", names, ["y"], mode=mode, axes=[2, 3], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for name, v in feeds.items()
    ]
    result = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "resize", declared, [result])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    if runtime:
        library = pytest.importorskip("onnxruntime")
        options = library.SessionOptions()
        options.intra_op_num_threads = 1  # A pool takes longer to start than the resize takes.
        runner = library.InferenceSession(model.SerializeToString(), options)
    else:
        runner = pytest.importorskip("onnx.reference").ReferenceEvaluator(model)
    y = runner.run(None, feeds)[0][0].transpose(1, 2, 0)
    return (y.round().clip(0, 255) if x.dtype == np.uint8 else y).astype(x.dtype)


_PEERS = {
    "onnx": onnx_resize,
    "tensorflow": _tensorflow,
    "tensorflow1": _tensorflow1,
    "pillow": _pillow,
    "opencv": _opencv,
    "torch": _torch,
}
