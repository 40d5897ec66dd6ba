import re

from tfc.graphdef import kinds, registry


def test_every_word_names_a_registered_op():
    """A misspelt word would match nothing, silently."""
    types = [*registry.methods().values(), "_SwitchN"]
    patterns = {k._pattern for k in vars(kinds).values() if isinstance(k, kinds.Kind)}
    words = {
        word for p in patterns for word in re.sub(r"\(.*\)", "", p).split("|") if word.isalnum()
    }
    plain = {word for word in words if any(word in p.split("|") for p in patterns)}
    assert len(plain) > 50 and plain - set(types) == set()


def test_effects():
    for op in ("AssignVariableOp", "Assign", "InplaceAdd", "RandomUniform", "FractionalMaxPool"):
        assert op in kinds.CHANGES_STATE and op not in kinds.MAY_BLOCK
    for op in ("ReadVariableOp", "MatMul", "RefSwitch", "While", "LookupTableFindV2", "Assert"):
        assert op not in kinds.CHANGES_STATE and op not in kinds.MAY_BLOCK
    assert "QueueDequeueV2" in kinds.MAY_BLOCK and "RandomShuffleQueueV2" not in kinds.RANDOM
    assert "ScatterNd" not in kinds.VARIABLE_WRITES and "ScatterNdAdd" in kinds.VARIABLE_WRITES
