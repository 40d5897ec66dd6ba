"""The constants of local response normalisation, and each library's reading of them."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

from tfc.errors import InvalidArgumentError
from tfc.runtime.arrays.operands import one_of

_LIBRARIES = ("cudnn", "caffe", "onnx", "torch")


@dataclass(frozen=True)
class LRNConfig:
    """y = x / (k + alpha / n * sum of squares over n channels) ** beta, as in cuDNN and Caffe.

    `like` places an even window: "cudnn", "caffe" and "onnx" take the extra channel from after
    the centre, "torch" from before it. With `within_channel`, the window is n wide on every
    spatial axis of one channel, and alpha is divided by its volume. Raises `InvalidArgumentError`.
    """

    n: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 2.0
    like: str = "cudnn"
    within_channel: bool = False

    def __post_init__(self) -> None:
        if self.like == "tensorflow":
            raise InvalidArgumentError(
                f"like is one of {', '.join(_LIBRARIES)}. TensorFlow's constants mean something "
                "else; give them to LRNConfig.from_tensorflow(depth_radius, bias, alpha, beta)."
            )
        one_of(self.like, _LIBRARIES, "like")
        # Python's own numbers, since NumPy's would bring their dtype into the graph.
        object.__setattr__(self, "n", _count("n", self.n, 1))
        for name in ("alpha", "beta", "k"):
            object.__setattr__(self, name, _finite(name, getattr(self, name)))

    @classmethod
    def from_tensorflow(
        cls, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
    ) -> LRNConfig:
        """Return the config for TensorFlow's arguments: a radius, and an undivided alpha."""
        n = 2 * _count("depth_radius", depth_radius, 0) + 1
        return cls(n, _finite("alpha", alpha) * n, beta, _finite("bias", bias))

    @classmethod
    def from_onnx(
        cls, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
    ) -> LRNConfig:
        """Return the config for the attributes of ONNX's LRN, with its defaults."""
        return cls(_count("size", size, 1), alpha, beta, _finite("bias", bias), "onnx")

    @classmethod
    def from_torch(
        cls, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
    ) -> LRNConfig:
        """Return the config for the arguments of PyTorch's LocalResponseNorm, with its defaults."""
        return cls(_count("size", size, 1), alpha, beta, k, "torch")

    @property
    def window(self) -> tuple[int, int]:
        """How many neighbours count before the centre, and how many after it."""
        fewer, more = (self.n - 1) // 2, self.n // 2
        return (more, fewer) if self.like == "torch" else (fewer, more)


def _count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InvalidArgumentError(f"{name} is an integer of at least {least}, got {value!r}")
    return int(value)


def _finite(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InvalidArgumentError(f"{name} is a finite number, got {value!r}")
    return float(value)
