"""Helpers that tests share."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tfc
from tfc.runtime.eager.importing import can_borrow

ROOT = Path(__file__).resolve().parents[1]
CORPUS = ROOT.parent / "shared" / "corpus"


def python_tensorflow():
    """Import Python TensorFlow, or skip where it would be a second library in this process."""
    if os.environ.get("TFC_LIBRARY"):
        pytest.skip("needs Python TensorFlow, which cannot share a process with TFC_LIBRARY")
    # tfc's process-wide settings only take hold if it makes the first session.
    tfc.Session(tfc.Graph()).close()
    return pytest.importorskip("tensorflow")


def skip_unless_borrowing():
    """The wheels must have DLPack, so only another library can skip."""
    if os.environ.get("TFC_LIBRARY") and not can_borrow():
        pytest.skip("this libtensorflow was built without DLPack")


def evaluate(fetches, feeds=None, **options):
    """Run fetches in a new session of their graph, with its variables initialised."""
    graph = next(x for x in tfc.graph.nest.flatten(fetches) if x is not None).graph
    with tfc.Session(graph, **options) as session:
        if graph.variables:
            session.run(graph.initializer())
        return session.run(fetches, feeds)


def run_python(code, *arguments, env=None, timeout=180, check=True):
    """Run code in a new interpreter, after importing numpy as np and tfc."""
    source = "import numpy as np, tfc\n" + textwrap.dedent(code)
    return run_process("-c", source, *arguments, env=env, timeout=timeout, check=check)


def run_process(*arguments, env=None, timeout=180, check=True, cwd=ROOT):
    """Run the interpreter with arguments. In `env`, None removes a variable."""
    variables = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": None, **(env or {})}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )
    if check:
        assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout}{result.stderr}"
    return result


class Case:
    """One corpus model. The keys of its case.json are attributes."""

    def __init__(self, name):
        if not CORPUS.is_dir():
            pytest.skip(f"the corpus of real models is not at {CORPUS}")
        self.name = name
        self.folder = CORPUS / name
        vars(self).update(json.loads((self.folder / "case.json").read_text()))
        self.path = self.folder / self.model

    def load(self, **overrides):
        named = self.kind != "saved_model"
        arguments = {
            "inputs": self.feeds if named and self.feeds else None,
            "outputs": self.fetches if named and self.fetches else None,
            "signature": self.signature,
            "tags": self.tags,
            "init_ops": self.init_ops or None,
        }
        return tfc.load(self.path, **{**arguments, **overrides})

    def feed_values(self):
        with np.load(self.folder / "io.npz") as data:
            feeds = {name: _stored(data, f"feed_{i}") for i, name in enumerate(self.feeds)}
        if self.name == "mlnet_types":  # These keys share tensors, and the reference read the "u"s.
            feeds.update({f"i{bits}": feeds[f"u{bits}"] for bits in (8, 16, 32)})
        # That case's reference was made with the flag at its default.
        return {**feeds, "training": True} if self.name == "faced_corrector" else feeds

    def check(self, results):
        """Compare results, given in the order of `fetches`, with the reference."""
        with np.load(self.folder / "io.npz") as data:
            for i, result in zip(range(len(self.fetches)), results, strict=True):
                expected = _stored(data, f"fetch_{i}")
                assert result.shape == np.shape(expected)
                if result.dtype == object:
                    assert result.tolist() == np.asarray(expected).astype("S").tolist()
                else:
                    assert result.dtype == expected.dtype
                    np.testing.assert_allclose(result, expected, rtol=self.rtol, atol=self.atol)


def _stored(data, key):
    return data[key] if key in data else data[f"{key}_bytes"].tobytes()


def corpus_names(**wanted):
    """Names of the cases whose keys have one of the wanted values, for `parametrize`."""
    if not CORPUS.is_dir():
        return ["absent"]  # `Case` then skips with the reason.
    cases = {p.parent.name: json.loads(p.read_text()) for p in sorted(CORPUS.glob("*/case.json"))}
    return [n for n, case in cases.items() if all(case[k] in v for k, v in wanted.items())]
