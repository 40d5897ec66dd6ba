"""A Keras model in any of its files, or a TensorFlow.js layers model. The work is in `keras/`."""

from __future__ import annotations

from tfc.files import decode
from tfc.formats.records import ModelFile, Source
from tfc.graphdef import sniffing


def is_keras(data: bytes) -> bool:
    """Whether a file is HDF5, or JSON that holds layers."""
    if data.startswith(sniffing.HDF5):
        return True
    return sniffing.is_json(data) and "class_name" in decode(data)


def read(file: ModelFile) -> Source | None:
    """Return the model built for inference, or None if the file is of another kind."""
    if not is_keras(file.data):
        return None
    from tfc.formats.keras import files

    if file.data.startswith(sniffing.HDF5):
        return files.read_hdf5(file)
    document = files.parse_json(file.data, file.label)
    if not isinstance(document, dict):
        return None
    if "class_name" in document:
        return files.read_json(file, document)
    topology = document.get("modelTopology")
    if isinstance(topology, dict) and "node" not in topology:
        return files.read_tfjs(file, document)
    return None
