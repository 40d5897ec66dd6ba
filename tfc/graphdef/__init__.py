"""Graphs as messages: the op registry, op kinds, names, walking, the editor, checks and drawing."""
