"""An interpreter on a TFLite file from elsewhere, with no Model around it."""

from tfc.lite import foreign
from tfc.lite.interpreter import Interpreter


def open_tflite(data, signature=None, *, trial=True):
    flatbuffer = foreign.for_calls(memoryview(data), signature, "the model")
    interpreter = Interpreter(foreign.tried(flatbuffer, "the model") if trial else flatbuffer)
    interpreter.prepare()
    return interpreter
