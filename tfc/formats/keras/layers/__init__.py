"""A rule for each built-in layer, by topic."""

# Imported in this order until one has the wanted rule, so a model pays only for what it uses.
MODULES = (
    "models",
    "core",
    "activations",
    "convolution",
    "normalization",
    "merging",
    "reshaping",
    "pooling",
    "training",
    "local",
    "scaling",
    "recurrent",
    "wrappers",
    "attention",
    "ops.keras_arrays",
    "ops.tensorflow",
    "ops.keras_networks",
    "images",
    "categories",
    "lookups",
    "text",
    "audio",
)
