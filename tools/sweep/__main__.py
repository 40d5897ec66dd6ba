"""Try wrong ranks, empty tensors and mismatched sizes on ops, and print what ends the process.

An input is printed as its shape, then the numbers that fill it. The exit status is 1 on a find.
"""

from __future__ import annotations

import argparse
import mmap
import multiprocessing
import os
import pickle
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from typing import IO, Any

from tools.sweep import cases
from tools.sweep.trial import EagerTrial, Trial

_MEMORY_BYTES = 2**32
_HANG_SECONDS = 15
_LARGE_CASE_SECONDS = 1  # Such a case may rightly take long, so its round just ends.


def sweep(
    op_type: str, seed: int, rounds: int, unreached: list[str], trial: type[Trial] = Trial
) -> Iterator[str]:
    """Yield a line for each round on an op that its process does not survive."""
    first = 0
    with mmap.mmap(-1, 2**16) as shared:
        while first < rounds:
            with tempfile.TemporaryFile() as log:
                # This process makes no session, so a fork is safe and has the library ready.
                arguments = trial, op_type, seed, range(first, rounds), shared, log
                child = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
                child.start()
                child.join()
                status = child.exitcode or 0
                log.seek(0)
                said = log.read().decode(errors="replace").strip()
            if status == 0:
                break
            number, how, attributes, names, case = pickle.loads(shared[1:])
            first = max(first, number) + 1
            if status == -signal.SIGALRM and cases.is_large(case):
                continue
            inputs = " ".join(f"{name}={value}" for name, value in zip(names, case, strict=False))
            settings = " ".join(f"{name}={value}" for name, value in attributes.items())
            cause = signal.Signals(-status).name if status < 0 else f"exit {status}"
            fatal = re.findall(r"(?m)^F\d+ .*? (\S+:\d+\] .*)", said) or said.splitlines() or [""]
            yield f"{op_type} ({how}) {inputs} | {settings} | {cause} {fatal[-1][:150]}"
        if not shared[0]:
            unreached.append(op_type)


def _work(
    trial: type[Trial], op_type: str, seed: int, rounds: range, shared: mmap.mmap, log: IO[bytes]
) -> None:
    def note(how: str, attributes: dict[str, Any], names: list[str], case: cases.Case) -> None:
        data = pickle.dumps((number, how, attributes, names, case))
        shared[1 : len(data) + 1] = data
        signal.alarm(_LARGE_CASE_SECONDS if cases.is_large(case) else _HANG_SECONDS)

    try:
        os.dup2(log.fileno(), 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
        for number in rounds:
            note("starting", {}, [], ())
            shared[0] |= trial(op_type, seed, number, note).run()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> int:
    """Sweep the ops that the command line names."""
    parser = argparse.ArgumentParser(prog="python -m tools.sweep", description=__doc__)
    parser.add_argument("ops", nargs="*", help="op types or regular expressions (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3, help="sets of attributes for each op")
    parser.add_argument("--sample", type=int, help="sweep only so many ops, chosen by the seed")
    parser.add_argument("--eager", action="store_true", help="run the ops at once, not in a graph")
    options = parser.parse_args()
    known, trial = (cases.eager_ops(), EagerTrial) if options.eager else (cases.swept_ops(), Trial)
    ops = [op for op in known if re.fullmatch("|".join(options.ops) or ".*", op)]
    if not ops:
        parser.error("no swept op has such a name")
    if options.sample:
        ops = random.Random(options.seed).sample(ops, min(options.sample, len(ops)))
    finds = 0
    unreached: list[str] = []
    for op_type in ops:
        for line in sweep(op_type, options.seed, options.rounds, unreached, trial):
            print(line, flush=True)
            finds += 1
    print(f"No valid input was found for {len(unreached)} ops: {' '.join(unreached)}")
    print(f"{len(ops)} ops swept, {finds} finds")
    return int(finds > 0)


if __name__ == "__main__":
    sys.exit(main())
