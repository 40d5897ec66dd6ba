from tests.support import run_process


def test_damaged_files_give_a_result_or_an_error():
    summary = run_process("-m", "tests.loading.fuzzing", 0, 1500).stdout.splitlines()[-1]
    assert 0 < int(summary.split()[0]) < 1500
