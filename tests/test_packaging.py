"""The built package does its main job outside the checkout."""

import shutil
import subprocess

import pytest

from tests.support import ROOT, run_process


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_package_runs_a_model(route, tmp_path):
    pytest.importorskip("build")
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "_ffi.py", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(ROOT, source, ignore=ignored)
    if route == "wheel":
        # This makes the source distribution first, and the wheel from that.
        run_process("-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        (requirement,) = tmp_path.glob("*-py3-none-any.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
        requirement = f"git+{source.as_uri()}"
    site = tmp_path / "site"
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    run_process("-m", "pip", "install", *offline, "--target", site, requirement)
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
    assert str(site) in run_process("-c", "import tfc; print(tfc.__file__)", **outside).stdout
    assert all((site / "tfc" / name).exists() for name in ("py.typed", "graph/ops/__init__.pyi"))
    model, image = ROOT / "examples/digits.pb", ROOT / "examples/digit.png"
    words = "run", model, image, "--scale", "unit"
    assert "probabilities" in run_process(site / "bin/tfc", *words, **outside).stdout
