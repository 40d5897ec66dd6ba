"""Keras files and TensorFlow.js layers models, read as data and built from stock ops.

`files` finds a config and its weights, `configs` and `topology` bring the config to one form,
`layer` applies the rules that `layers/` lists, and `assembly` makes the result a `Source`.
"""
