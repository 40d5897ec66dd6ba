"""Training: optimisers, gradient clipping, initialisers and checkpoints."""

from tfc.checkpoint.saving import restore_checkpoint, save_checkpoint
from tfc.train import initializers
from tfc.train.clipping import clip_by_global_norm, clip_by_norm, clip_by_value, global_norm
from tfc.train.optimizer import Optimizer
from tfc.train.optimizers import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    Ftrl,
    Momentum,
    Nadam,
    RMSProp,
)

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "Momentum",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "clip_by_global_norm",
    "clip_by_norm",
    "clip_by_value",
    "global_norm",
    "initializers",
    "restore_checkpoint",
    "save_checkpoint",
]
