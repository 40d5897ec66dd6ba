"""A rule for each built-in layer, by topic."""
