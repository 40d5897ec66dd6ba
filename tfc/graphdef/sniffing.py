"""Telling from a file's first bytes what it is, and the way out if it is not a TensorFlow model."""

from __future__ import annotations

import codecs
import re

HEAD_BYTES = 4096

_KERAS_CURE = (
    "Export it once with Keras, as keras.models.load_model(path).export(folder), "
    "and load that folder."
)
KERAS_ARCHIVE = f"a Keras model (.keras), which only Keras can rebuild. {_KERAS_CURE}"
PYTORCH = "a PyTorch file. Open it with torch.load or torch.jit.load; tfc runs TensorFlow graphs."
_ONNX = "an ONNX model. Run it with ONNX Runtime; tfc runs TensorFlow graphs."

_BINARY_SIGNS = (
    (rb"\x89HDF\r\n\x1a\n", f"an HDF5 file, as Keras writes (.h5), not a graph. {_KERAS_CURE}"),
    (
        rb"....TFL3",
        "a TensorFlow Lite (TFLite) model. Run it with LiteRT, or load the SavedModel or "
        "GraphDef that it was converted from.",
    ),
    (rb"\x80[\x02-\x05].{0,9}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", PYTORCH),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch or scikit-learn model, not a graph."),
    (rb"\x93NUMPY", "a NumPy array, not a model. Arrays are a model's inputs."),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "an image, not a model. Images are a model's inputs."),
    (rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", "a 7z, RAR or Zstandard archive. Unpack it first."),
    (rb'.{4}\0{4}\{"', "a safetensors file, which holds weights but no graph."),
)
_TEXT_SIGNS = (
    (
        r"version https://git-lfs",
        "a Git LFS pointer, not the model ({size} bytes). Run 'git lfs pull'.",
    ),
    (
        r"(?i)<(!doctype|html|head|body|\?xml|!--|meta|script|div)",
        "an HTML page, not the model: the download gave a web page. Fetch the raw file instead.",
    ),
    (
        r'(?s)\{.*"(modelTopology|weightsManifest|graph-model|layers-model)"',
        "a TensorFlow.js (TF.js) model. Load the SavedModel that it was converted from.",
    ),
    (r'(?s)\{.*"(class_name|keras_version)"', f"a Keras configuration, not a graph. {_KERAS_CURE}"),
    (r"item\s*\{", "a label map, not a model. The model is usually a .pb file beside it."),
    (r"(?m)(.*\n)*?layers?\s*\{", "a Caffe network, not a TensorFlow graph."),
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


def encoding_of(head: bytes) -> str | None:
    """Return the encoding of a text file, or None for a binary one."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"([\t-\r -~]\0){4}", head):
        return "utf-16-le"
    if re.match(rb"(\0[\t-\r -~]){4}", head):
        return "utf-16-be"
    return None if re.search(rb"[\0-\x08\x0e-\x1f]", head) else "utf-8-sig"


def _text(head: bytes) -> str | None:
    encoding = encoding_of(head)
    return None if encoding is None else head.decode(encoding, "replace").lstrip()


def text_message_type(head: bytes) -> str | None:
    """Name the message that a text file holds, going by its first field."""
    match = re.match(r"\s*(\w+)\s*[:{<]", re.sub(r"#.*", "", _text(head) or ""))
    return _FIRST_FIELDS.get(match[1]) if match else None


def starts_like_graph(head: bytes) -> bool:
    """Whether these are the first bytes of a binary GraphDef."""
    return re.match(_GRAPH_START, head, re.DOTALL) is not None


def starts_like_meta_graph(head: bytes) -> bool:
    """Whether these are the first bytes of a binary MetaGraphDef: its version, or its op list."""
    op_list = rb"\n" + _LENGTH + rb"(\n.[ -~]*)?\x12" + _LENGTH + rb"\n" + _LENGTH + rb"\n.[A-Z_]"
    return re.match(op_list + rb"|\x12" + _LENGTH + _GRAPH_START, head, re.DOTALL) is not None


def starts_like_saved_model(head: bytes) -> bool:
    """Whether these are the first bytes of a binary SavedModel."""
    start = re.match(rb"\x08\x01\x12" + _LENGTH, head)
    if start is None:
        return False
    # Fields may come in any order, and some writers put the object graph first.
    rest = head[start.end() :]
    return starts_like_meta_graph(rest) or re.match(rb":" + _LENGTH + rb"\n", rest) is not None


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


def foreign(head: bytes, size: int) -> str | None:
    """Say what a file is and what to do, if it is of a known kind that is not ours."""
    if not size:
        return "empty (0 bytes). Download or write it again."
    if (text := _text(head)) is not None:
        found = (says for sign, says in _TEXT_SIGNS if re.match(sign, text))
        return next((says.replace("{size}", str(size)) for says in found), None)
    # An IR version, then the producer's name, a domain or the graph.
    if re.match(rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return _ONNX
    return next((says for sign, says in _BINARY_SIGNS if re.match(sign, head, re.DOTALL)), None)
