"""The data formats of inputs: `tf.Example`, TFRecord files and audio."""

from tfc.io.audio import read_audio
from tfc.io.examples import decode_example, encode_example
from tfc.io.records import read_records, write_records

__all__ = ["decode_example", "encode_example", "read_audio", "read_records", "write_records"]
