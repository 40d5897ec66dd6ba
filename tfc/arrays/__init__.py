"""The functions of the Array API standard, written once for graphs and for ops that run at once.

`tfc.xp` is their public front. The methods of `Output` and `TensorHandle` call them too.
"""
