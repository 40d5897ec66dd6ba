"""The limits on what `tfc.load` opens. docs/loading.md states them."""

from tfc.capi import protos

MESSAGE_BYTES = protos.MAX_BYTES
MESSAGE_DEPTH = 100
CONSTANT_BYTES = 2**33  # A constant may be stored as one value that stands for all its elements.
LIST_LENGTH = 2**20  # Of an op's inputs or outputs.
ARRAY_LENGTH = 2**26  # Of a TensorArray or TensorList, and of a loop's parallel iterations.
UNPACKED_BYTES = 2**35
ARCHIVE_MEMBERS = 100_000
ARCHIVE_DEPTH = 3
FOLDER_DEPTH = 6
FOLDER_FILES = 20_000
HDF5_OBJECTS = 200_000
LAYER_CALLS = 100_000  # Models that call each other can stand for very many.
