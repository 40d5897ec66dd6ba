"""Asking a model about its rows, and checking the answer by running it."""

import numpy as np

from tfc.programs.front import program_of
from tfc.programs.verdicts import Given, Question


def verdict_of(model, batch=None, **flags):
    """Every required input is stacked, but for the `flags`."""
    stacked = [key for key in model.required_inputs if key not in flags]
    inputs = [Given(key, model.inputs[key].shape, True) for key in stacked]
    inputs += [Given(key, (), False, value) for key, value in flags.items()]
    return program_of(model).follow_rows(Question(tuple(inputs), tuple(model.outputs), batch))


def check_own_results(model, rows, batch_size=8):
    """`run_batches` gives each row what a call on it alone gives."""
    results = list(model.run_batches(rows, batch_size, errors="raise"))
    assert len(results) == len(rows)
    for row, result in zip(rows, results, strict=True):
        for key, alone in model.run(np.asarray(row)[None]).items():
            assert result.outputs[key].shape == alone[0].shape
            np.testing.assert_allclose(result.outputs[key], alone[0], rtol=1e-4, atol=1e-5)
