"""Which Keras wrote a file, and every way in which the releases compute different things.

A rule asks `layer.has(HABIT)`. Only how a config is spelled and how weights are laid out go by
the major version instead.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfc.formats.keras import configs


class Release(NamedTuple):
    """One Keras, on one backend."""

    version: tuple[int, ...]
    family: str = "keras"  # Or "tf.keras", which repeats the numbers up to 2.3, or "tfjs".
    on_theano: bool = False
    on_tensorflow_1: bool = False  # Known for tf.keras only.


class Habit(NamedTuple):
    """Something that only some releases do."""

    of: Callable[[Release], bool]
    # Whether a file that leaves its release open is refused. Otherwise the newest counts.
    must_be_known: bool = True


def _since(*version: int, must_be_known: bool = True) -> Habit:
    return Habit(lambda release: release.version >= version, must_be_known)


def _between(first: tuple[int, ...], end: tuple[int, ...]) -> Habit:
    return Habit(lambda release: first <= release.version < end)


def _is_tf_keras(release: Release, since: tuple[int, ...] = ()) -> bool:
    return release.family == "tf.keras" and release.version >= since


def _is_early_tf_keras(release: Release) -> bool:
    """TensorFlow 1.13 to 2.1 all give this number."""
    return _is_tf_keras(release) and release.version == (2, 2, 4)


# Windows.
FLIPS_KERNELS = Habit(lambda r: r.on_theano)  # Except depthwise ones.
PADS_MORE_BEFORE = Habit(lambda r: r.on_theano)
DILATES_ONLY_PLAIN_KERNELS = Habit(lambda r: r.family == "tfjs")
OMITS_INTERPOLATION = Habit(_is_early_tf_keras)
CENTRES_PIXELS = Habit(lambda r: r.version >= (3,) or _is_tf_keras(r))
RESIZES_TO_INTEGERS = _since(3, 6)
RESIZES_IN_RANDOM_CROP = _between((2, 7), (3, 6))
SKIPS_RANDOM_CROP = _since(3, 8)

# Normalisation.
STORES_DEVIATIONS = Habit(lambda r: r.version < ((1, 0, 7) if r.on_theano else (1, 0, 6)))
ADDS_EPSILON_TO_DEVIATION = Habit(lambda r: r.version < ((1, 0, 8) if r.on_theano else (1, 0, 6)))
FREEZES_STATISTICS = Habit(lambda r: _is_tf_keras(r) and not r.on_tensorflow_1)
OMITS_INVERT = _between((2, 10), (3,))
FLOORS_LENGTHS_LOW = _since(3, 6, must_be_known=False)  # It matters below a length of 1e-6.

# Other layers.
LISTS_HIGHWAY_BY_GATE = _between((0,), (1, 2))
HAS_NARROW_HARD_SIGMOID = _between((0,), (3,))
# A mistake. A file that may be of a later release gets the function as it is defined.
SUMS_TOTALS_IN_SPARSEMAX = Habit(lambda r: r.version < (3, 16), must_be_known=False)
WRAPS_INDICES = _since(3, 1, must_be_known=False)  # Without, a negative one is an error.
GIVES_NARROW_BINS = _since(3, 12, must_be_known=False)
OVERRIDES_TRAINING = _since(3)  # `predict` does, whatever a call was given.

# Masks.
KEEPS_MASK_IN_IDENTITY = KEEPS_MASK_IN_SCALING = _since(3)
KEEPS_LAST_MASK = Habit(lambda r: r.family == "tfjs")  # For a layer whose input has none.
MASKS_AVERAGE = Habit(lambda r: r.family != "tfjs" and r.version >= (2, 2, 3))
MASKS_SOFTMAX = _since(2, 4)
MASKS_HEADS = _since(2, 10)
# MultiHeadAttention takes the masks off its inputs, for every layer that runs after it too.
STRIPS_ATTENDED_MASKS = _since(3, 8)
MASKS_INNER_INPUTS_IN_PLACE = _since(3)
# A recorded `mask=[None, None]` counts, even if the inputs have masks when the model runs.
KEEPS_EMPTY_MASKS = _since(3)
PASSES_ON_OWN_MASKS = _between((3, 4), (3, 11))  # The input's, whatever `mask=` was.
MASKS_WITHIN_STEPS = Habit(lambda r: r.version >= (2, 2, 1) or _is_tf_keras(r, (2, 1, 6)))
MISSES_MASKS_OF_LISTS = _between((3,), (3, 4))
MERGES_UNMASKED_PARTS = _since(3, 4)  # And a merged step counts if any of its parts does.
ZEROES_MASKED_SOFTMAX = _since(3, 10)
ZEROES_MASKED_ATTENTION = _since(3, 16)
ENDS_MASKS_AT_SEQUENCES = _between((3, 16), (3, 17))  # Recurrent layers, and TimeDistributed.

# Recurrent layers.
MISSES_MASK_BESIDE_STATE = _since(3)
REVERSES_STACKED_STATES = Habit(lambda r: r.version < (2, 2, 3) or r.family == "tfjs")
PREFERS_KEPT_STATE = Habit(lambda r: _is_tf_keras(r, (2, 2, 4)))
ZEROES_MASKED_DIRECTIONS = Habit(lambda r: r.version >= (3,) or _is_tf_keras(r, (2, 2, 4)))
ZEROES_MASKED_LAST_STEP = Habit(lambda r: _is_early_tf_keras(r) and r.on_tensorflow_1)
# On the CPU, the LSTM and GRU that cuDNN could also run ignore `zero_output_for_mask`.
REPEATS_MASKED_STEPS = Habit(lambda r: _is_early_tf_keras(r) and not r.on_tensorflow_1)
# Before the first step that counts, the output is zero and not the initial state.
STARTS_UNROLLED_AT_ZERO = Habit(lambda r: r.family != "tfjs")
STARTS_AT_ZERO = Habit(
    lambda r: r.on_theano or r.version >= (2, 2, 5) or _is_tf_keras(r, (2, 2, 4))
)

# What the constructors do unless told otherwise, which matters for `weights.layer`.
GATES_BY_SIGMOID = Habit(lambda r: r.version >= (2, 3) or FREEZES_STATISTICS.of(r))
GATES_IMAGES_BY_SIGMOID = _since(3)
RESETS_AFTER = Habit(lambda r: r.version >= (3,) or FREEZES_STATISTICS.of(r))

# Names that people also give to layers of their own. For each, the release of tf.keras or Keras 3
# that brought it, and an option that Keras always saves.
_COMMON_NAMES = {
    "Attention": ((2, 2, 4), "use_scale"),
    "AdditiveAttention": ((2, 2, 4), "use_scale"),
    "GroupNormalization": ((2, 11), "groups"),
    "GroupedQueryAttention": ((3,), "head_dim"),
    "GroupQueryAttention": ((3,), "head_dim"),
    "LayerNormalization": ((2, 2, 4), "axis"),
    "MultiHeadAttention": ((2, 4), "key_dim"),
    "Normalization": ((2, 2, 4), "axis"),
    "RMSNormalization": ((3, 9), "axis"),
    "SpectralNormalization": ((2, 13), "power_iterations"),
    "StochasticDepth": ((2, 9), "drop_path_rate"),
    "UnitNormalization": ((2, 9), "axis"),
}

NEWEST = "3.16.0"

# Lambda layers. Only tf.keras tells which TensorFlow it ran on, or else a Keras that needs one.
RUNS_EAGERLY = Habit(
    lambda r: r.version >= (2, 4) or (_is_tf_keras(r, (2, 2, 4)) and not r.on_tensorflow_1),
    must_be_known=False,
)
RUNS_ON_EITHER_TENSORFLOW = Habit(lambda r: r.family == "keras" and r.version[:2] == (2, 3))
PASSES_TRAINING = Habit(lambda r: r.version >= (2, 4) or _is_tf_keras(r, (2, 2, 4)))
MULTIPLIES_ANY_BATCHES = Habit(
    lambda r: r.version >= (2, 2, 5) or r.on_theano or RUNS_EAGERLY.of(r)
)
HAS_THEANO_TENSORS = Habit(lambda r: r.on_theano)

# The first release of each run of Keras 3 within which no habit changes.
_KERAS_3 = (0, 1, 4, 6, 8, 10, 11, 12, 16)


def writers(stated: Any, entry: Mapping[str, Any], backend: str | None) -> list[Release]:
    """Return the releases that may have written a config, oldest first.

    `stated` is the version that its file gives. `backend` is that of the weights, if they tell.
    """
    if str(stated).startswith("tfjs"):
        return [Release((2, 2, 4), "tfjs")]
    if match := re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", str(stated)):
        version = tuple(int(part or 0) for part in match.groups())
        if version < (1,) and "module" in entry:  # Keras 3 began as Keras Core 0.1.
            version = (3, 0, 0)
    elif re.search(r'"(batch_shape|__keras_tensor__|DTypePolicy)"', text := json.dumps(entry)):
        return [Release((3, minor, 0)) for minor in _spelled_like(text)]
    else:  # Keras 1 soon came to state its version.
        version = (1, 0, 0) if re.search(r'"(W_regularizer|input_dtype)"', text) else (2, 15, 0)
    if version >= (2, 4):
        return [Release(version, "keras" if version >= (3,) else "tf.keras", backend == "theano")]
    inner = [item["config"] for item in configs.entries_in(entry)]
    if str(stated).endswith("-tf") or any("time_major" in config for config in inner):
        made_by = [v for config in inner for k, v in config.items() if k.endswith("_initializer")]
        # Only the initialisers of TensorFlow 1 have a dtype.
        is_old = any(isinstance(v, dict) and "dtype" in v.get("config", ()) for v in made_by)
        possible = [is_old] if made_by or version != (2, 2, 4) else [True, False]
        return [Release(version, "tf.keras", backend == "theano", old) for old in possible]
    # Where no weights tell, it is the default of the time.
    is_theano = backend in ("theano", "not tensorflow") if backend else version < (1, 1)
    return [Release(version, "keras", is_theano)]


def is_namesake(spec: configs.Spec, writer: Release) -> bool:
    """Whether a class that is named like one of Keras's cannot be that. HDF5 has no modules."""
    if spec.module or spec.class_name not in _COMMON_NAMES:
        return False
    first, option = _COMMON_NAMES[spec.class_name]
    if writer.version < first or (writer.family == "keras" and writer.version < (3,)):
        return True
    is_omitted = option == "use_scale" and _is_early_tf_keras(writer)
    return option not in spec.config and not is_omitted


def _spelled_like(text: str) -> list[int]:
    """Keras 3's architecture states no release, but each has its own keys."""

    def has(pattern: str) -> bool:
        return re.search(pattern, text) is not None

    first, last = 0, _KERAS_3[-1]
    if has(r'"(optional|quantization_config)"'):
        first = 12
    elif has(r'"compile_config": \{\}'):
        first, last = 10, 12
    else:
        first = 8 if has('"batch_shape"[^}]*"ragged"') else 4 if has('"DTypePolicy"') else 0
        last = 1 if not first else 12 if has('"compile_config"') else 8
    # 3.16 has neither the shape that built a Sequential, nor the ops that make a mask.
    if has('"build_input_shape"') or (has('"NotEqual"') and has('"training": false')):
        last = min(last, 12)
    elif last == 16 and not has('"NotEqual"') and has('"(Sequential|Masking)"|"mask_zero": true'):
        first = 16
    return [minor for minor in _KERAS_3 if first <= minor <= last]
