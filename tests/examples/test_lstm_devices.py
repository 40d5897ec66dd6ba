import re
import subprocess
import sys

import pytest

from tests.children import isolated
from tests.support import ROOT


def test_devices_and_workers_learn_alike_each_in_its_place():
    command = [sys.executable, "examples/lstm_devices.py", "--listen-on-all-interfaces"]
    result = subprocess.run(
        isolated(command), cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    local, remote = (list(map(float, x)) for x in re.findall(r"loss (.+) -> (.+)", result.stdout))
    assert local[1] < 0.3 * local[0]
    assert remote == pytest.approx(local, abs=5e-3)
    assert re.findall(r"cell_(\d)/lstm_cell ran on (.+)", result.stdout) == [
        ("0", "/job:localhost/replica:0/task:0/device:CPU:0"),
        ("1", "/job:localhost/replica:0/task:0/device:CPU:1"),
        ("0", "/job:worker/replica:0/task:0/device:CPU:0"),
        ("1", "/job:worker/replica:0/task:1/device:CPU:0"),
    ]
