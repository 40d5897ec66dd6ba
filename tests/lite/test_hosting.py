"""A lowered model through `tfc.load`, in a process of its own, as a server would have it."""

import os

import pytest

import tfc
from tests.passes.lower.staging import needs_litert
from tests.passes.lower.test_ops import weights
from tests.support import run_python

pytestmark = [
    needs_litert,
    pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="reads /proc"),
]
START = """
import os, sys, psutil
path, cache = sys.argv[1:]
x = np.ones((8, 2048), "f")
mapped = lambda: {one.path: one for one in psutil.Process().memory_maps()}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, g = tmp_path_factory.mktemp("hosting"), tfc.Graph()
    x = g.placeholder(tfc.float32, [None, 2048], name="x")
    g.tanh(g.tanh(x @ (weights(2048, 4096) / 50)) @ (weights(4096, 8) / 50))
    (folder / "net.pb").write_bytes(g.to_bytes())
    tfc.load(folder / "net.pb", cache=folder / "cache").close()

    def run(*lines):
        result = run_python(START + "\n".join(lines), folder / "net.pb", folder / "cache")
        assert result.stderr == ""

    return run


def test_from_the_cache_libtensorflow_stays_shut_and_the_weights_are_shared(run):
    run(
        "model = tfc.load(path, cache=cache)",
        "assert [stage.engine for stage in model.stages] == ['litert']",
        "assert model(x).shape == (8, 8) and model(x[:0]).shape == (0, 8)",
        "assert not any('libtensorflow' in name for name in mapped())",
        "(packed,) = (one for name, one in mapped().items() if name.endswith('.packed'))",
        "assert packed.rss > 2**25 and not packed.anonymous",
    )


@pytest.mark.parametrize("cache", ["None", "cache"])
@pytest.mark.parametrize("first", ["", "model(x)"])
def test_a_forked_worker_answers(run, cache, first):
    run(
        "import warnings; warnings.simplefilter('ignore', DeprecationWarning)",
        f"model = tfc.load(path, cache={cache}, threads=2)",
        first,
        "reader, writer = os.pipe()",
        "if not (child := os.fork()):",
        "    os.write(writer, model.run({'x': x}, timeout=60).popitem()[1].tobytes())",
        "    model.close()",
        "    os._exit(0)",
        "assert os.waitpid(child, 0)[1] == 0 and os.read(reader, 999) == model(x).tobytes()",
    )


@pytest.mark.parametrize("cache", ["None", "cache"])
def test_close_gives_back_weights_files_and_threads(run, cache):
    run(
        "process = psutil.Process()",
        "def cycle():",
        f"    with tfc.load(path, cache={cache}, threads=3) as model:",
        "        model(x)",
        "    return model, process.memory_info().rss, process.num_fds(), process.num_threads()",
        "first, *_, last = [cycle() for _ in range(4)]",
        "assert last[1] - first[1] < 2**24 and last[2] == first[2] and last[3] <= first[3]",
        "assert not any('memfd:tfc' in name or name.endswith('.packed') for name in mapped())",
    )


def test_the_process_may_end_during_a_call(run):
    run(
        "import threading, time",
        "model = tfc.load(path, cache=cache, threads=2)",
        "def serve():",
        "    while True: model(np.ones((512, 2048), 'f'))",
        "threading.Thread(target=serve, daemon=True).start()",
        "time.sleep(0.2)",
    )
