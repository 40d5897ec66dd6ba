"""Print the tables behind docs/performance.md, or only those of the benchmarks named."""

import subprocess
import sys

from benchmarks.harness import ROOT

NAMES = (
    "small_network",
    "full_size",
    "keras_files",
    "stages",
    "corpus",
    "large_graph",
    "serving",
    "eager",
    "building",
    "builders",
    "training",
    "initializing",
    "saving",
    "text_files",
    "soak",
)

if __name__ == "__main__":
    # A process each, so that none inherits another's memory or thread pools.
    commands = ([sys.executable, "-m", f"benchmarks.{name}"] for name in sys.argv[1:] or NAMES)
    sys.exit(max([abs(subprocess.run(command, cwd=ROOT).returncode) for command in commands]))
