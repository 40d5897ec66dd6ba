"""Files that are longer than the lines which settle their layout."""

import numpy as np
import pytest

import tfc
from tfc.io import tables
from tfc.io.table_layout import TableOptions

ROWS = 30_000


def read(lines, dtype=tfc.float64):
    return tables.read_numbers("\n".join(lines), "a.csv", None, dtype, TableOptions())


@pytest.fixture
def table(rng):
    return np.round(rng.normal(size=(ROWS, 3)) * 100, 4)


@pytest.mark.parametrize(
    ("form", "mark"),
    [
        ("{},{},{}", "."),
        ("{};{};{}", ","),
        ('"{}","{}","{}"', "."),
        ('"{}","{}","{}"', ","),
        (" {}  {} {}", "."),
        ("name,{},{},{},", "."),
        ('"two\nlines, quoted",{},{},{}', "."),
    ],
)
@pytest.mark.filterwarnings("ignore:.*columns of text")
def test_every_path_reads_the_same(table, form, mark):
    lines = [form.format(*(str(x).replace(".", mark) for x in row)) for row in table.tolist()]
    lines[20_000:20_000] = ["", "# a comment"]
    assert np.array_equal(read(["A title", "", *lines, "", "exported"]), table)


@pytest.mark.parametrize("bad", ["1,x,3", "1,2", "1,2,3,4", "1,,3", "1_0,2,3", "a remark"])
def test_a_fault_far_down_is_named(bad):
    lines = ["1.5,2,3"] * 60_000
    lines[50_000] = bad
    with pytest.raises(tfc.InvalidArgumentError, match="line 50001"):
        read(lines)


def test_the_decimal_mark_may_show_late():
    assert read(["1;2"] * ROWS + ["1.5;2"])[-1].tolist() == [1.5, 2]
    with pytest.raises(tfc.InvalidArgumentError, match="thousands"):
        read(["1;2"] * ROWS + ["1.500;2"])


def test_a_late_large_integer_stays_exact():
    assert read(["1,2,3"] * ROWS + [f"{2**62 + 1},2,3"], tfc.int64)[-1, 0] == 2**62 + 1
