"""Finding the model in a folder, and the graph that goes with a checkpoint."""

from __future__ import annotations

import os
import re

from tfc.checkpoint import finding
from tfc.errors import ModelFormatError, listing
from tfc.files import decode, read_bytes
from tfc.graphdef import sniffing


def head_of(path: str) -> bytes:
    """Return a file's first bytes."""
    with open(path, "rb") as file:
        return file.read(sniffing.HEAD_BYTES)


def named_by(file: str, name: str, label: str) -> str:
    """Return the path that a model's `file` means by `name`. It may not leave the folder."""
    folder = os.path.dirname(os.path.abspath(file))
    path = os.path.normpath(os.path.join(folder, name.replace("\\", "/")))
    # A download cache links all the files of a model into one store.
    homes = (os.path.realpath(folder), os.path.dirname(os.path.realpath(file)))
    is_inside = "://" not in name and "\0" not in name and _is_below(path, folder)
    if not is_inside or not any(_is_below(os.path.realpath(path), home) for home in homes):
        raise ModelFormatError(
            f"{label} names the file {name!r}, which is outside the model's folder. If you trust "
            "it, put the file beside the model and correct the name."
        )
    return path


def _is_below(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def path_to(prefix: str) -> str:
    """Return a path that means a checkpoint, even if its prefix is also a folder's name."""
    return f"{prefix}.index" if os.path.isdir(prefix) else prefix


def graph_for(prefix: str) -> str:
    """Return the file with a checkpoint's graph, which may have been written only once."""
    folder = os.path.dirname(prefix)
    if os.path.isfile(own := f"{prefix}.meta"):
        return own
    if os.path.basename(prefix) == "variables" and (
        found := finding.saved_model_file(os.path.dirname(os.path.abspath(folder)))
    ):
        return found
    others = finding.meta_files(folder)
    parent = os.path.dirname(os.path.abspath(folder))
    if not others and finding.latest(parent) == os.path.abspath(prefix):
        others = finding.meta_files(parent)  # A run may keep its best weights in a subfolder.
    if len(others) == 1:
        return others[0]
    raise ModelFormatError(
        f"{prefix} is a checkpoint with weights but no graph: there is no {own}. Load the graph "
        "and pass this as checkpoint=, or read the weights with tfc.CheckpointReader."
    )


def find_model(folder: str, label: str) -> str:
    """Return the one model in a folder. The error lists the candidates if there are several."""
    if found := finding.saved_model_file(folder):
        return found
    if keras_weights(folder) and os.path.isfile(config := os.path.join(folder, "config.json")):
        return config
    files = list(finding.files_below(folder, label))
    candidates = _candidates(files) or _keras_and_tfjs_models(files)
    if candidates:
        return _only_one(candidates, folder, label)
    archives = [path for path in files if sniffing.archive_kind(head_of(path))]
    if len(archives := [path for path in archives if not path.endswith(".npz")]) == 1:
        return archives[0]
    if lite := [path for path in files if sniffing.is_tflite(head_of(path))]:
        return _only_one(lite, folder, label)  # Beside its original, it is not what is meant.
    tables = list(filter(finding.is_table, files))
    if tables or len(files) == 1:
        return (tables or files)[0]  # Opening it says what it is, or what it lacks.
    # The largest file is the likeliest to have been meant.
    for path in sorted(files, key=os.path.getsize, reverse=True):
        if size := os.path.getsize(path):
            what = sniffing.identify(head_of(path), size)
            if what and what.kind not in ("image", "numpy"):
                name = os.path.relpath(path, folder)
                raise ModelFormatError(
                    f"{label} holds no TensorFlow graph. Its {name} is {what.says}"
                )
    raise ModelFormatError(
        f"{label} holds no SavedModel, GraphDef, checkpoint or Keras model. Its files: "
        f"{listing(os.path.relpath(path, folder) for path in files)}."
    )


def _only_one(candidates: list[str], folder: str, label: str) -> str:
    if len(candidates) > 1:
        names = [os.path.relpath(path, folder) for path in candidates]
        raise ModelFormatError(
            f"{label} holds several models: {listing(names, 30)}. "
            f"Name one, as in {os.path.join(label, names[0])}."
        )
    return candidates[0]


def between(folder: str, path: str) -> list[str]:
    """Return `folder`, and each one below it on the way to `path`."""
    steps = os.path.relpath(path, folder).split(os.sep)
    return [os.path.join(folder, *steps[:count]) for count in range(len(steps))]


def _candidates(files: list[str]) -> list[str]:
    graphs = [
        path
        for path in files
        if path == finding.saved_model_file(os.path.dirname(path))
        or sniffing.looks_like_model(head_of(path))
    ]
    metas = [path for path in graphs if path.endswith(".meta")]
    found: list[str] = []
    runs: list[str] = []
    for folder in dict.fromkeys(map(os.path.dirname, files)):  # Parents come first.
        below = os.path.join(folder, "")
        own = [path for path in metas if os.path.dirname(path) == folder]
        # Training leaves its unfrozen graph, and older checkpoints, beside the latest one.
        if not any(folder == os.path.dirname(run) for run in runs):
            latest = finding.latest(folder) if any(m.startswith(below) for m in metas) else None
            if latest and (own or f"{latest}.meta" in metas):
                runs.append(latest)
                found.append(path_to(latest))
            else:
                found += own
        others = [path for path in graphs if os.path.dirname(path) == folder and path not in own]
        found += [path for path in others if not (own and _unfrozen(path))]
    return found


def _unfrozen(path: str) -> bool:
    if os.path.basename(path).startswith("saved_model.") or os.path.getsize(path) > 2**28:
        return False
    with open(path, "rb") as file:
        return re.search(rb'(op: "|\x12[\n\x0b])(VariableV2|VarHandleOp)', file.read()) is not None


def keras_weights(folder: str) -> str | None:
    """Return the weights of a .keras folder, or the list of their shards."""
    paths = (os.path.join(folder, f"model.weights.{ending}") for ending in ("h5", "json"))
    return next(filter(os.path.isfile, paths), None)


def weights_for(architecture: str) -> list[str]:
    """Return the files beside a Keras architecture that are named as its weights would be."""
    folder, name = os.path.split(architecture)
    paths = [os.path.join(folder, other) for other in sorted(os.listdir(folder))]
    found = [path for path in paths if os.path.isfile(path) and _is_weights(path)]
    if named := [path for path in found if _stem(os.path.basename(path)) == _stem(name)]:
        return named
    if not (alike := [path for path in found if _is_alike(path, architecture)]):
        return []
    rivals = [p for p in paths if p != architecture and p.endswith(".json") and _describes_model(p)]
    return [path for path in alike if not any(_is_alike(path, rival) for rival in rivals)]


def _is_alike(first: str, second: str) -> bool:
    """Whether one file's name only adds to the other's, as cats_best.h5 does to cats.json."""
    a, b = (set(_stem(os.path.basename(path))) for path in (first, second))
    return a <= b or b <= a


def _is_weights(path: str) -> bool:
    if path.endswith(".weights.json"):
        return True
    return not re.search(r"_\d{5}\.weights\.h5$", path) and head_of(path).startswith(sniffing.HDF5)


def _stem(name: str) -> list[str]:
    """Return the words of a file's name, less those that only say which part it is."""
    words = re.split(r"[\W_]+", os.path.splitext(name)[0].lower())
    parts = r"|model|weights?|config|arch(itecture)?|structure|json"
    return [word for word in words if not re.fullmatch(parts, word)]


def _keras_and_tfjs_models(files: list[str]) -> list[str]:
    """Return the files that describe a model. An HDF5 file may only be the weights of another."""
    described = list(filter(_describes_model, files))
    weights = {path for found in described for path in weights_for(found)}
    others = [path for path in files if path not in weights and _is_model_file(path)]
    # Weights alone are usually named so.
    whole = [path for path in others if "weights" not in os.path.basename(path)]
    return (described + whole) or others


def _is_model_file(path: str) -> bool:
    if path.endswith((".keras", ".pbmm")):
        return True
    return not path.endswith(".weights.h5") and head_of(path).startswith(sniffing.HDF5)


def _describes_model(path: str) -> bool:
    if not sniffing.is_json(head_of(path)):
        return False
    text = decode(read_bytes(path, 2**26))
    sign = r'"modelTopology"|"class_name\\?"\s*:\s*\\?"(Sequential|Functional|Model)'
    return re.search(sign, text) is not None
