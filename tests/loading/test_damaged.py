import pytest

from tests.support import run_process

SEEDS = 500  # For each process, so that a slow machine is not taken for a hang.


@pytest.mark.parametrize("first", range(0, 1500, SEEDS))
def test_damaged_files_give_a_result_or_an_error(first):
    lines = run_process("-m", "tests.loading.fuzzing", first, first + SEEDS).stdout.splitlines()
    assert 0 < int(lines[-1].split()[0]) < SEEDS
