"""The `tfc` command."""

from tfc.cli.app import main

__all__ = ["main"]
