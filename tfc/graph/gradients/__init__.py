"""Reverse-mode gradients. The package loads its own rules first, so none replaces a user's."""

from tfc.graph.gradients import branches, calls, lists, loops, rules  # noqa: F401
