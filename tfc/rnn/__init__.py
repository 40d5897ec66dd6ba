"""Recurrent cells, wrappers that place or change them, and loops that run them over sequences."""

from tfc.rnn.cell import RNNCell
from tfc.rnn.cells import BasicRNNCell, GRUCell, LSTMCell, LSTMStateTuple
from tfc.rnn.dropout import DropoutWrapper
from tfc.rnn.nodes import Metric, Node
from tfc.rnn.runners import (
    bidirectional_dynamic_rnn,
    dynamic_rnn,
    static_bidirectional_rnn,
    static_rnn,
)
from tfc.rnn.spec import InputSpec
from tfc.rnn.stack import MultiRNNCell
from tfc.rnn.wrappers import DeviceWrapper, ResidualWrapper, Wrapper

__all__ = [
    "BasicRNNCell",
    "DeviceWrapper",
    "DropoutWrapper",
    "GRUCell",
    "InputSpec",
    "LSTMCell",
    "LSTMStateTuple",
    "Metric",
    "MultiRNNCell",
    "Node",
    "RNNCell",
    "ResidualWrapper",
    "Wrapper",
    "bidirectional_dynamic_rnn",
    "dynamic_rnn",
    "static_bidirectional_rnn",
    "static_rnn",
]
