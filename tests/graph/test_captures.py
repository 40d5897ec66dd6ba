"""A function that is an op's attribute may use tensors from outside."""

import numpy as np
import pytest

import tfc

ITEM = [(tfc.int64, ())]
TYPES = {"output_types": [tfc.int64], "output_shapes": [()]}


def items(g, dataset, feeds=None):
    batch = {"output_types": [tfc.int64], "output_shapes": [(None,)]}
    whole = g.dataset_to_single_element(g.batch_dataset_v2(dataset, 99, False, **batch), **batch)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        return session.run(whole[0], feeds).tolist()


def test_map_and_filter_use_feeds_and_variables(g):
    factor, offset = g.placeholder(tfc.int64, ()), g.variable(np.int64(100))
    numbers = g.range_dataset(0, 5, 1, **TYPES)
    kept = g.filter_dataset(numbers, [], tfc.Function(lambda i: i < factor, ITEM), **TYPES)
    mapped = g.map_dataset(kept, [], tfc.Function(lambda i: i * factor + offset, ITEM), **TYPES)
    assert items(g, mapped, {factor: 3}) == [100, 103, 106]


@pytest.mark.parametrize("by_hand", [False, True])
def test_beside_arguments_of_its_own(g, by_hand):
    outer = g.constant(10, tfc.int64)
    f = tfc.Function(lambda i, given: i * outer + given, ITEM * 2)
    others = [np.int64(1), outer] if by_hand else [np.int64(1)]
    assert items(g, g.map_dataset(g.range_dataset(0, 2, 1, **TYPES), others, f, **TYPES)) == [1, 11]


def test_an_argument_that_is_also_used_from_outside(g):
    outer = g.constant(10, tfc.int64)
    f = tfc.Function(lambda i, given: i * outer + given, ITEM * 2)
    assert items(g, g.map_dataset(g.range_dataset(0, 2, 1, **TYPES), [outer], f, **TYPES)) == [
        10,
        20,
    ]


def test_each_function_of_an_op_gets_its_own(g):
    groups, start = g.constant(2, tfc.int64), g.constant(100, tfc.int64)
    functions = [
        tfc.Function(lambda i: i % groups, ITEM),
        tfc.Function(lambda key: key + start, ITEM),
        tfc.Function(lambda total, i: total + i, ITEM * 2),
        tfc.Function(lambda total: total * groups, ITEM),
    ]
    numbers = g.range_dataset(0, 4, 1, **TYPES)
    assert items(g, g.group_by_reducer_dataset(numbers, [], [], [], [], *functions, **TYPES)) == [
        204,
        210,
    ]


def test_an_op_that_cannot_pass_them_on_says_so(g):
    outer = g.constant(1, tfc.int64, name="outer")
    f = tfc.Function(lambda i: i + outer, ITEM)
    with pytest.raises(tfc.InvalidArgumentError, match=r"from outside \(outer:0\)"):
        g.case(0, [np.int64(1)], [tfc.int64], [f])
