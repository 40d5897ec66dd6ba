"""Running ops at once.

`context` owns the devices, `handle` the values, and `kernel` an op that is ready to run. `vetting`
puts each new kind of call through the gate of graphs, and `calls` binds Python's arguments.
"""
