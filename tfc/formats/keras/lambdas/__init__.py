"""The Python code of a Lambda layer, read as data. Nothing in it is ever run.

`stored` finds the bytes in a config, `unmarshal` parses them, `bytecode` decodes the instructions,
`following` turns those into statements, and `evaluating` builds the ops that they stand for.
"""
