"""The built package does its main job outside the checkout."""

import os
import shutil
import subprocess

import pytest

from tests.support import ROOT, run_process


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_package_runs_a_model(route, tmp_path):
    pytest.importorskip("build")
    pytest.importorskip("ziglang")
    # Any other compiler would fail.
    stand_ins = tmp_path / "compilers"
    stand_ins.mkdir()
    for name in ("cc", "gcc", "clang", "ld"):
        (stand_ins / name).symlink_to(shutil.which("false"))
    building = {"env": {"PATH": f"{stand_ins}{os.pathsep}{os.environ['PATH']}"}}
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(
        ".*", "_ffi.py", "*.so", "__pycache__", "*.egg-info", "build", "dist"
    )
    shutil.copytree(ROOT, source, ignore=ignored)
    if route == "wheel":
        # This makes the source distribution first, and the wheel from that.
        run_process("-m", "build", "--no-isolation", "--outdir", tmp_path, source, **building)
        (requirement,) = tmp_path.glob("*-py3-none-*.whl")
        assert not requirement.name.endswith("-any.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
        requirement = f"git+{source.as_uri()}"
    site = tmp_path / "site"
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    run_process("-m", "pip", "install", *offline, "--target", site, requirement, **building)
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
    assert str(site) in run_process("-c", "import tfc; print(tfc.__file__)", **outside).stdout
    assert all((site / "tfc" / name).exists() for name in ("py.typed", "graph/ops/__init__.pyi"))
    code = "import tfc; print(tfc.image.resize([[0.0, 12.0]], (1, 4)))"
    assert run_process("-c", code, **outside).stdout == "[[ 0.  3.  9. 12.]]\n"
    model, image = ROOT / "examples/digits.pb", ROOT / "examples/digit.png"
    words = "run", model, image, "--scale", "unit"
    assert "probabilities" in run_process(site / "bin/tfc", *words, **outside).stdout
