"""The gradient rules that tfc brings, one module per topic. Importing this registers them."""

from tfc.graph.gradients.rules import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    gathering,
    identity,
    images,
    layout,
    linalg,
    losses,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    segments,
    slicing,
    sparse,
    spectral,
    unary,
)
