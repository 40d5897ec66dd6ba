"""Hooks build_ffi.py into the package build. All other settings are in pyproject.toml."""

import runpy
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


class BuildWithFfi(build_py):
    def run(self) -> None:
        super().run()
        build = runpy.run_path(str(ROOT / "build_ffi.py"))["build"]
        build(ROOT if self.editable_mode else Path(self.build_lib))


setup(cmdclass={"build_py": BuildWithFfi})
