"""Running a model on an optimised graph of its own, beside the file's."""
