"""From a path to a graph and its weights."""
