"""The handles that need no graph: statuses, buffers, dtypes, tensors and libraries."""
