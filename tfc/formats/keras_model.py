"""A Keras model in any of its files, or a TensorFlow.js layers model. The work is in `keras/`."""

from __future__ import annotations

from tfc.formats.records import ModelFile, Source
from tfc.graphdef import sniffing


def read(file: ModelFile) -> Source | None:
    """Return the model built for inference, or None if the file is of another kind."""
    is_hdf5 = file.data.startswith(sniffing.HDF5)
    if not is_hdf5 and not (sniffing.is_json(file.data[:64]) and b"class_name" in file.data):
        return None
    from tfc.formats.keras import files

    if is_hdf5:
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
