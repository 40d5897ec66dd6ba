"""Every rule against finite differences, to second order, with known and unknown shapes."""

import pytest

from tests.graph.gradients import rule_cases_arrays, rule_cases_math, rule_cases_networks
from tests.graph.gradients.rule_check import check

CASES = rule_cases_math.CASES + rule_cases_arrays.CASES + rule_cases_networks.CASES


@pytest.mark.parametrize("case", CASES, ids=[f"{c.name}-{c.dtype.__name__}-" for c in CASES])
def test_rule_matches_finite_differences(case):
    check(case)
