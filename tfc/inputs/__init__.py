"""From what a caller has (tables, Examples, dicts) to arrays."""
