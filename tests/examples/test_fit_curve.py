import re

import pytest

from tests.support import run_process


def test_the_fit_is_closer_to_the_curve_than_the_noise(tmp_path):
    pytest.importorskip("matplotlib")
    result = run_process("examples/fit_curve.py", tmp_path / "curve.png")
    assert float(re.search(r"true curve: ([\d.]+)", result.stdout)[1]) < 0.06
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
