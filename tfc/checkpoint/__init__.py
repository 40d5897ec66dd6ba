"""Finding, reading, saving and restoring checkpoints, and what counts as a graph's state."""
