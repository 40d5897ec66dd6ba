"""Hooks build_ffi.py into the package build. All other settings are in pyproject.toml."""

import runpy
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


class BuildWithFfi(build_py):
    def run(self) -> None:
        super().run()
        build = runpy.run_path(str(ROOT / "build_ffi.py"))["build"]
        build(ROOT if self.editable_mode else Path(self.build_lib))


class WithKernels(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class PlatformWheel(bdist_wheel):
    """The kernels are for one platform, but do not use Python's C API."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(distclass=WithKernels, cmdclass={"build_py": BuildWithFfi, "bdist_wheel": PlatformWheel})
