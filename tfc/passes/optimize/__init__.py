"""Rewriting a graph so that it gives the same results sooner. `pipeline` has the order."""
