"""Every rule against finite differences, to second order, with known and unknown shapes."""

import numpy as np
import pytest

import tfc
from tests.graph.gradients import rule_cases_arrays, rule_cases_math, rule_cases_networks
from tests.graph.gradients.rule_check import check, op, tower
from tfc.graph.gradients import registry, rules

CASES = rule_cases_math.CASES + rule_cases_arrays.CASES + rule_cases_networks.CASES
# Finite differences do not apply to these; test_rules_conventions.py has them.
TESTED_APART = {
    "BatchNormWithGlobalNormalization",
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
    "PreventGradient",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
    "RefIdentity",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "XlaSharding",
}


@pytest.mark.parametrize("case", CASES, ids=[f"{c.name}-{c.dtype.__name__}-" for c in CASES])
def test_rule_matches_finite_differences(case):
    check(case)


def test_every_rule_has_a_case(monkeypatch):
    entries, called = registry.entries(), set()
    ours = {
        name: entry
        for name, entry in entries.items()
        if entry.rule and str(entry.rule.__module__).startswith(rules.__name__)
    }
    for name, entry in ours.items():

        def spy(op, *grads, rule=entry.rule):
            called.add(op.type)
            return rule(op, *grads)

        monkeypatch.setitem(entries, name, entry._replace(rule=spy))
    for case in CASES:
        tower(tfc.Graph(), case, case.arrays(np.random.default_rng(0)), "static")
    assert set(ours) - called == TESTED_APART


def test_the_check_notices_a_wrong_rule(monkeypatch):
    entries = registry.entries()
    monkeypatch.setitem(entries, "Sin", entries["Sin"]._replace(rule=lambda op, grad: grad))
    with pytest.raises(AssertionError, match="order 1"):
        check(op("Sin", (3,)))
