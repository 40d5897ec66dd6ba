"""Following the batch axis through a graph, to tell whether its rows are independent."""
