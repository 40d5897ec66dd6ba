"""The data formats of inputs: `tf.Example`, tables, TFRecord files and audio."""

from tfc.io.audio import read_audio
from tfc.io.examples import decode_example, encode_example
from tfc.io.records import read_records, write_records
from tfc.io.tables import TableFile

__all__ = [
    "TableFile",
    "decode_example",
    "encode_example",
    "read_audio",
    "read_records",
    "write_records",
]
