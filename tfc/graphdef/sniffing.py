"""Telling from a file's first bytes what it is, and the way out if it is not a TensorFlow model."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfc.capi import protos
from tfc.errors import ModelFormatError
from tfc.files import decode
from tfc.graphdef import limits

HEAD_BYTES = 4096

HDF5 = b"\x89HDF\r\n\x1a\n"

_TFLITE = rb"...\0TFL3"  # No text has the zero.

PYTORCH = "a PyTorch file. Open it with torch.load or torch.jit.load; tfc runs TensorFlow graphs."

# The kind, a pattern for the first bytes, and what to say.
_BINARY_SIGNS = (
    # An IR version, then the producer's name, a domain or the graph.
    (
        "onnx",
        rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
        "an ONNX model. Run it with ONNX Runtime; tfc runs TensorFlow graphs.",
    ),
    (
        "hdf5",
        rb"\x89HDF\r\n\x1a\n",
        "an HDF5 file, as Keras writes (.h5), not a graph. Open it with tfc.load.",
    ),
    (
        "tflite",
        _TFLITE,
        "a TensorFlow Lite (TFLite) model, which has no TensorFlow graph. tfc.load opens it for "
        "calls; for anything else, use the model that it was converted from.",
    ),
    ("pytorch", rb"\x80[\x02-\x05].{0,9}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", PYTORCH),
    (
        "pickle",
        rb"\x80[\x02-\x05]",
        "a Python pickle, such as a PyTorch or scikit-learn model, not a graph.",
    ),
    ("numpy", rb"\x93NUMPY", "a NumPy array, not a model. Arrays are a model's inputs."),
    ("image", rb"\x89PNG|\xff\xd8\xff|GIF8", "an image, not a model. Images are a model's inputs."),
    (
        "archive",
        rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd",
        "a 7z, RAR or Zstandard archive. Unpack it first.",
    ),
    ("gguf", rb"GGUF", "a GGUF model. Run it with llama.cpp; tfc runs TensorFlow graphs."),
    (
        "metadata",
        rb"\n.{2,8}\x1a\x04root|\x08[\x80-\xff]{4,9}[\0-\x7f]\x10[\x80-\xff]{4}",
        "one of the notes that lie beside saved_model.pb, not the model. Load their folder.",
    ),
    ("safetensors", rb'.{4}\0{4}\{"', "a safetensors file, which holds weights but no graph."),
)
_TEXT_SIGNS = (
    (
        "lfs",
        r"version https://git-lfs",
        "a Git LFS pointer, not the model ({size} bytes). Run 'git lfs pull'.",
    ),
    (
        "html",
        r"(?i)<(!doctype|html|head|body|\?xml|!--|meta|script|div)",
        "an HTML page, not the model: the download gave a web page. Fetch the raw file instead.",
    ),
    (
        "tfjs",
        r'(?s)\{.*"(modelTopology|weightsManifest|graph-model|layers-model)"',
        "a TensorFlow.js (TF.js) file. tfc.load opens the whole model.json, with modelTopology.",
    ),
    (
        "keras",
        r'(?s)\{.*"(class_name"\s*:\s*"[A-Z]\w*"\s*,\s*"config|keras_version)"',
        "JSON with Keras layers in it, not a graph. tfc.load opens what a model's to_json gives.",
    ),
    ("json", r'\{\s*"|\[\s*[{"]', "JSON, but neither a Keras architecture nor a TF.js model."),
    (
        "yaml",
        r"(backend: .*\s+)?class_name: ",
        "a Keras architecture in YAML. Write the same as JSON, and load that.",
    ),
    (
        "labels",
        r"item\s*\{",
        "a label map, not a model. The model is usually a .pb file beside it.",
    ),
    ("caffe", r"(?m)(.*\n)*?layers?\s*\{", "a Caffe network, not a TensorFlow graph."),
)
_FIRST_FIELDS = {
    **dict.fromkeys(("node", "versions", "version", "library"), "GraphDef"),
    **dict.fromkeys(("meta_info_def", "graph_def"), "MetaGraphDef"),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), "SavedModel"),
    "model_checkpoint_path": "CheckpointState",
}
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# A first node: its name, then its op.
_GRAPH_START = rb"\n" + _LENGTH + rb"\n" + _LENGTH + rb"[\w./>-]+\x12.[A-Z_a-z]"
# Its version and its op list or tags, or its graph.
_META_GRAPH_START = (
    rb'\n@(\n.[ -~]*)?(\x12@\n@\n.[A-Z_]|".\w)|\x12@'.replace(b"@", _LENGTH) + _GRAPH_START
)


class Foreign(NamedTuple):
    """A file that is no TensorFlow graph. `says` follows "the file is", and has the way out."""

    kind: str  # "empty", or the first word of one of the signs above.
    says: str


def text_of(head: bytes) -> str | None:
    """Return how a text file starts, or None for a binary one."""
    text = decode(head)
    return None if re.search(r"[\0-\x08\x0e-\x1f]", text) else text.lstrip()


def is_json(data: bytes) -> bool:
    """Whether a file starts as a JSON object does, or as a JSON string that holds one."""
    return re.match(r'"?\{', text_of(data[:HEAD_BYTES]) or "") is not None


def is_tflite(head: bytes) -> bool:
    """Whether a file starts as a TFLite model does."""
    return re.match(_TFLITE, head, re.DOTALL) is not None


def text_message_type(head: bytes) -> str | None:
    """Name the message that a text file holds, going by its first field."""
    match = re.match(r"\s*(\w+)\s*[:{<]", re.sub(r"#.*", "", text_of(head) or ""))
    return _FIRST_FIELDS.get(match[1]) if match else None


def message_type(head: bytes) -> str | None:
    """Name the message that a file starts as, in text or binary. It may be cut short later on."""
    if written := text_message_type(head):
        return written
    # Fields may come in any order, and some writers put a SavedModel's object graph first.
    starts = {
        "GraphDef": _GRAPH_START,
        "MetaGraphDef": _META_GRAPH_START,
        "SavedModel": rb"\x08\x01\x12%s(%s|:%s\n)" % (_LENGTH, _META_GRAPH_START, _LENGTH),
    }
    return next((name for name, sign in starts.items() if re.match(sign, head, re.DOTALL)), None)


def looks_like_model(head: bytes) -> bool:
    """Whether a file starts as one of TensorFlow's graph files does."""
    return message_type(head) not in (None, "CheckpointState")


def holds_nodes(graph_def: protos.Message) -> bool:
    """Protobuf parses many things as any message, so see whether the result makes sense."""
    return any(node.name and re.fullmatch(r"[\w>.-]+", node.op) for node in graph_def.node[:8])


def archive_kind(head: bytes) -> str | None:
    """Return "zip", "tar", "gzip", "bz2" or "lzma" for an archive or a compressed file."""
    signs = {
        "zip": rb"PK(\x03\x04|\x05\x06)",
        "gzip": rb"\x1f\x8b",
        "bz2": rb"BZh\d1AY",
        "lzma": rb"\xfd7zXZ",
        "tar": rb".{257}ustar[\0 ]",
    }
    return next((kind for kind, sign in signs.items() if re.match(sign, head, re.DOTALL)), None)


def identify(head: bytes, size: int) -> Foreign | None:
    """Say what a file is and what to do, if it is of a known kind that is not ours."""
    if not size:
        return Foreign("empty", "empty (0 bytes). Download or write it again.")
    if (text := text_of(head)) is not None:
        found = [(kind, says) for kind, sign, says in _TEXT_SIGNS if re.match(sign, text)]
    else:
        found = [(k, says) for k, sign, says in _BINARY_SIGNS if re.match(sign, head, re.DOTALL)]
    return next((Foreign(kind, says.replace("{size}", str(size))) for kind, says in found), None)


def refusal(head: bytes, size: int, label: str, wanted: str | None = None) -> ModelFormatError:
    """Return the error for a file that does not parse as a model.

    `wanted` is all that a low-level call takes, such as "GraphDef" in binary; `load` takes more.
    """
    found, again = (
        message_type(head),
        "Compare its size with the original's, and download it again.",
    )
    is_text = text_message_type(head) is not None
    if found == "CheckpointState":
        return ModelFormatError(f"{label} only names a checkpoint. Load it by its path.")
    if other := identify(head, size):
        what = other.says
    elif wanted and (packed := archive_kind(head)):
        what = f"a {packed} archive, not a {wanted}. Open it with tfc.load."
    elif wanted and found and (found != wanted or (is_text and found == "GraphDef")):
        what = f"a {'text ' if is_text else ''}{found}, not a binary {wanted}. Use tfc.load."
    elif found:
        what = (
            f"a TensorFlow graph that is truncated or corrupt ({size} bytes), or nested more "
            f"than {limits.MESSAGE_DEPTH} deep. {again}"
        )
    else:
        what = (
            f"not a {wanted or 'GraphDef, SavedModel or MetaGraph'}: its {size} bytes start with "
            f"{head[:24]!r}. If it should be one, it is truncated or corrupt. {again}"
        )
    return ModelFormatError(f"{label} is {what}")
