"""A graph in, a graph out: repairing, freezing and pruning."""
