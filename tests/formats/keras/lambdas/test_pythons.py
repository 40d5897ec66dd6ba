"""The code that each real Python compiles, against what TensorFlow computes from its source."""

import base64
import math
import random
from functools import cache

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import import_keras, values
from tests.formats.keras.lambdas.storing import FOLDER, architecture, dumped, fixture, load
from tests.support import python_tensorflow
from tfc.formats.keras.lambdas import backslashes, following, opcodes, unmarshal
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.graph import nest

PYTHONS = [f"{major}.{minor}" for major, minor in opcodes.VERSIONS]
FEEDS = values(2, 4, 4, 3), values(2, 4, 4, 3, seed=1)


def stored(python, refused=False):
    functions = fixture("bodies")[python]["functions"]
    return {name: f for name, f in functions.items() if name.startswith("refused") == refused}


@cache
def expected():
    tf, keras = python_tensorflow(), import_keras("tf_keras")
    names, scope = {"tf": tf, "keras": keras, "K": keras.backend, "np": np, "math": math}, {}
    exec((FOLDER / "bodies.txt").read_text(), names, scope)
    a, b = map(tf.constant, FEEDS)
    return {
        name: [y.numpy() for y in nest.flatten(f([a, b] if name.startswith("pair") else a))]
        for name, f in scope.items()
        if not name.startswith("refused")
    }


@pytest.mark.parametrize("python", PYTHONS)
def test_each_python_s_code_computes_what_its_source_does(python):
    functions, wanted = stored(python), dict(expected())
    if python == "2.7":
        wanted["quotient"] = [FEEDS[0] + ((FEEDS[0] * 4).astype(np.int32) // 3).astype(np.float32)]
    with tfc.load(architecture(functions), optimize=False) as model:
        results = iter(nest.flatten(model(*FEEDS)))
        assert len(model.repairs) == len(functions)
    for name in functions:
        for y in wanted[name]:
            found = next(results)
            assert (found.shape, found.dtype) == (y.shape, y.dtype), name
            np.testing.assert_allclose(found, y, 1e-5, 1e-5, err_msg=name)


REFUSALS = {
    "global": r"global name `SCALE`(?s:.*)lambda x: K\.sum\(x, 1\) \* SCALE \+ 1",
    "function": r"global name `helper`(?s:.*)helper\(x\) / 2",
    "comprehension": "a loop|a function of its own|names are .*stack",
    "inner": "a function of its own",
    "file": r"`tf\.io\.write_file`, which tfc lacks",
    "builtin": "global name `eval`",
    "attribute": "`__globals__`",
    "import": "imports `os`",
    "loop": r"has a loop(?s:.*)x = x \* 3",
    "while": "has a loop",
    "handler": r"`try`.*\[.*exp.*\].*0\.25",
}


@pytest.mark.parametrize("python", PYTHONS)
def test_a_refusal_shows_what_is_known(python):
    functions = stored(python, refused=True)
    assert len(functions) == len(REFUSALS)
    for name, pattern in REFUSALS.items():
        with pytest.raises(tfc.ModelFormatError, match=pattern) as raised:
            load(functions[f"refused_{name}"])
        assert "Lambda layer 'f'" in str(raised.value)
        assert "custom_layers={'f': " in str(raised.value)


@pytest.mark.parametrize("python", PYTHONS)
def test_the_opcodes_are_those_of_the_real_python(python):
    real = fixture("bodies")[python]["opcodes"]
    table = opcodes.table(tuple(map(int, python.split("."))))
    assert {name: real[name] for name, _ in table.values()} == {n: i for i, (n, _) in table.items()}


def test_a_later_python_is_not_taken_for_a_known_one():
    for code, _, _ in fixture("bodies")["3.15"]["functions"].values():
        assert following.read(unmarshal.read(base64.b64decode(code))) is None


@pytest.mark.parametrize("python", PYTHONS)
def test_code_from_windows_reads_as_the_original(python):
    for name, (code, _, _) in stored(python).items():
        data = base64.b64decode(code)
        mangled = data.replace(b"/bodies.py", b"C:\\body.py").replace(b"\\", b"/")
        function = following.read(backslashes.originals(mangled))
        original = following.text_of(following.read(unmarshal.read(data)))
        assert following.text_of(function) == original, name


def test_a_number_that_windows_may_have_changed_is_restored_or_refused():
    x = FEEDS[0]
    with load(dumped(lambda x: x - 15 + 0.11, "C:\\model.py")) as model:
        assert "x - 15 + 0.11" in model.repairs[0]
        np.testing.assert_allclose(model(x), x - 15 + 0.11, 1e-6)
    with pytest.raises(tfc.ModelFormatError, match=r"15\.875 or 115\.0.*Windows"):
        load(dumped(lambda x: x - 115.0, "C:\\model.py"))
    with pytest.raises(tfc.ModelFormatError, match=r"47.* or .*92.*(Windows|system)"):
        load(dumped(lambda x: x - 92, "C:\\model.py"))
    with load(lambda x: x - 47) as model:
        np.testing.assert_array_equal(model(x), x - 47)


@pytest.mark.parametrize("python", ["2.7", "3.5"])
def test_keras_1_stores_each_byte_as_a_character(python):
    code, defaults, closure = stored(python)["closure"]
    text = base64.b64decode(code).decode("raw_unicode_escape")
    with load([text, defaults, closure], "1.2.2") as model:
        np.testing.assert_allclose(model(FEEDS[0]), expected()["closure"][0], 1e-6)
    alone = base64.b64decode(stored(python)["scale"][0]).decode("raw_unicode_escape")
    with load(alone, "1.0.3") as model:
        np.testing.assert_allclose(model(FEEDS[0]), expected()["scale"][0], 1e-6)
    with pytest.raises(tfc.ModelFormatError, match="axes, scale of the code around it"):
        load(text, "1.0.3")


def mutations(count, seed):
    rng = random.Random(seed)
    pool = [item for python in PYTHONS for item in stored(python).values()]
    for _ in range(count):
        code, *rest = rng.choice(pool)
        data = bytearray(base64.b64decode(code))
        for _ in range(rng.choice((1, 1, 2, 5))):
            at = rng.randrange(min(len(data), rng.choice((120, 10_000))))
            new = rng.choice(([rng.randrange(256)], [rng.randrange(4)], [rng.choice(data)]))
            data[at : at + 1] = rng.choice((new, new, new, new, [], [255] * 4))
        yield bytes(data), rest


def test_damaged_code_is_read_or_refused():
    outcomes = set()
    for data, _ in mutations(4000, seed=0):
        try:
            function = following.read(backslashes.originals(data))
            outcomes.add(function and type(following.text_of(function)))
        except Unreadable:
            outcomes.add(Unreadable)
    assert outcomes >= {None, str}


def test_damaged_code_builds_or_is_refused():
    outcomes = set()
    for data, rest in mutations(700, seed=1):
        if unmarshal.read(data):
            try:
                load([base64.b64encode(data).decode(), *rest]).close()
                outcomes.add("built")
            except tfc.ModelFormatError:
                outcomes.add("refused")
    assert outcomes == {"built", "refused"}


def compiled(*lines):
    scope = {}
    exec("\n ".join(["def f(x):", *lines, "return x"]), scope)
    return scope["f"]


@pytest.mark.parametrize(
    "lines",
    [
        ["a = [1]", *["a = [a, a]"] * 60],
        ["a = [1]", *["a = a + a"] * 60],
        ["a = []", "a.append(a)", "b = a"],
        ["a = 3", *["a = a * a"] * 60],
        ["a = 9", "a = a ** a ** a"],
        ["a = 1", "a = a << 10 ** 12"],
        ["a = 'a'", "a = a * 10 ** 12"],
        ["a = [0] * 10 ** 12"],
        ["a = np.zeros((10 ** 6, 10 ** 6))"],
        ["a = np.arange(10 ** 12)"],
        ["a = np.ones((10 ** 6, 1)) * np.ones(10 ** 6)"],
        ["a = np.ones(10 ** 6)", *["a = a + 1"] * 1000],
        ["a = tf.boolean_mask(x, x, axis=10 ** 12)"],
        ["a = tf.split(x, 10 ** 9)"],
        ["a = 1", *["if a: a = a + 1"] * 40],
    ],
    ids=lambda lines: lines[-1],
)
def test_short_code_that_stands_for_much_work_is_refused(lines):
    with pytest.raises(tfc.ModelFormatError, match="Lambda layer 'f'"):
        load(compiled(*lines))


def test_bytes_that_stand_for_very_many_objects_are_not_read():
    doubling = b"\xa9\x00" + b"".join(b"\xa9\x02" + (b"r%c\0\0\0" % i) * 2 for i in range(60))
    for data in (b")\x3d" + doubling, b")\x01" * 100_000, b"(\xff\xff\xff\x7f" + b"N" * 100_000):
        assert unmarshal.read(data) == []


def test_the_reader_uses_nothing_of_the_running_python():
    package = FOLDER.parents[3] / "tfc" / "formats" / "keras" / "lambdas"
    modules = {
        line.split()[1]
        for path in package.glob("*.py")
        for line in path.read_text().splitlines()
        if line.lstrip().startswith(("import ", "from "))
    }
    assert not modules & {"marshal", "dis", "opcode", "types", "importlib", "pickle", "sys"}
    assert "ast" in modules
