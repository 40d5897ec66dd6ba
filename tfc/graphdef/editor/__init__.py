"""The one editor of GraphDefs, in which a function's body looks like the main graph."""

from tfc.graphdef.editor.body import ARGUMENT, Body
from tfc.graphdef.editor.editor import Editor
from tfc.graphdef.editor.functions import Functions
from tfc.graphdef.editor.inlining import Inliner
from tfc.graphdef.editor.rules import (
    Changes,
    Rule,
    counted,
    rewrite,
    rewrite_everywhere,
    rewrite_functions,
)

__all__ = [
    "ARGUMENT",
    "Body",
    "Changes",
    "Editor",
    "Functions",
    "Inliner",
    "Rule",
    "counted",
    "rewrite",
    "rewrite_everywhere",
    "rewrite_functions",
]
