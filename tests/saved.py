"""Helpers that the tests of checkpoints, freezing and exporting share."""

import errno
import textwrap

import numpy as np

import tfc
from tests.support import run_python

_KILLER = """
import os, shutil, signal, sys
tfc.library_version()
pristine, parent = sys.argv[1:]
for step in range(1, 200):
    folder = shutil.copytree(pristine, f"{parent}/{step:03}")
    if (child := os.fork()) == 0:  # No session exists yet, so a fork is safe.
        save, left = prepare(folder), [step]

        def count(event, arguments):
            if event in ("os.rename", "os.remove") and str(arguments[0]).startswith(folder):
                left[0] -= 1
                if not left[0]:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)
        save()
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
sys.exit("the save never finished")
"""


def killed_at_each_step(code, pristine, parent):
    """Return copies of a folder, in each of which a save was killed one step later than before.

    A step is a rename or a removal: nothing else changes what a reader sees. `code` defines
    `prepare(folder)`, which returns the save. In the last copy the save ran to its end.
    """
    run_python(textwrap.dedent(code) + _KILLER, pristine, parent)
    return sorted(parent.iterdir())


LOCKS = ["working", "ENOLCK", "ENOSYS", "EACCES", "granted to all"]


def break_locks(set_attribute, how):
    """Make `flock` behave as one of `LOCKS` says, as it may on a network file system."""
    import fcntl

    def flock(*arguments):
        if how != "granted to all":
            raise OSError(getattr(errno, how), how)

    if how != "working":
        set_attribute(fcntl, "flock", flock)


def table_model(tf, folder, scale=None):
    """Save a TensorFlow 2 model that looks words up in the mutable table {a: 7}, times `scale`."""
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
    module.table.insert(["a"], [7.0])
    module.scale = 1.0 if scale is None else tf.Variable(scale)
    module.find = tf.function(
        lambda word: module.table.lookup(word) * module.scale, [tf.TensorSpec([None], tf.string)]
    )
    tf.saved_model.save(module, str(folder), module.find)
    return folder


def session_of(graph):
    """Return a session with the graph's variables initialised."""
    session = tfc.Session(graph)
    session.run(graph.initializer())
    return session


def imported(graph, *targets):
    """Return a tfc session of a Python TensorFlow graph, after running some of its ops."""
    ours = tfc.Graph()
    ours.import_graph_def(graph.as_graph_def())
    session = tfc.Session(ours)
    for target in targets:
        session.run(ours.operation(target.name))
    return session


def vocabulary_model(tf, folder, words):
    """Save a TensorFlow 2 model that maps a word to its line number in an asset, times a scale."""
    path = folder.with_name(f"{folder.name}-source") / "words.txt"
    path.parent.mkdir()
    path.write_text("\n".join(words))
    index = tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(
        str(path), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(lines, -1)
    module.scale = tf.Variable(2.0, name="scale")
    module.rank = tf.function(
        lambda word: {"rank": tf.cast(module.table[word], tf.float32) * module.scale},
        input_signature=[tf.TensorSpec([None], tf.string, "word")],
    )
    module.set = tf.function(
        lambda value: {"scale": module.scale.assign(value).read_value()},
        input_signature=[tf.TensorSpec([], tf.float32, "value")],
    )
    signatures = {"serving_default": module.rank, "set": module.set}
    tf.saved_model.save(module, str(folder), signatures)
    path.unlink()
    return folder


def random_arrays(rng):
    """Return an array of every kind that a variable can hold, by name."""
    names = "float16 float32 float64 int8 uint8 int16 int32 int64 bool complex64 bfloat16"
    arrays = {
        name: rng.uniform(0, 99, rng.integers(1, 4, rng.integers(0, 4))) for name in names.split()
    }
    arrays = {name: np.asarray(x).astype(tfc.as_dtype(name).numpy) for name, x in arrays.items()}
    texts = np.array([b"", b"a\0b", b"x" * 99], object)
    return {**arrays, "texts": texts, "empty": np.zeros((0, 3), "f")}
