"""Refusing what would end the process inside libtensorflow, be it built, imported or loaded.

`table` holds the checks. `conditions.judge` applies them to a `NodeView`, and `guards` turns what
only a run can tell into ops. `screening` does both for a whole GraphDef.
"""
