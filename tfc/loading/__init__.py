"""From a source and the arguments of `load` to a Program. `steps.py` has the order."""
