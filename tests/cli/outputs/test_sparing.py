"""No command replaces a file that it reads."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import Case


@pytest.fixture
def refused(cli, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(*words):
        before = contents()
        return cli(*words).failed_with("another") and contents() == before

    return run


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_inputs_labels_and_the_model(echo, link, refused):
    shutil.copy(echo((None, 2)), "model.json")
    Path("in.csv").write_text("1,2\n")
    Path("names.csv").write_text("a\nb\n")
    for name in "in.csv", "names.csv", "model.json":
        if link:
            link(name, name := f"link-{name}")
        for word in "in.csv", "x=./in.csv":
            assert refused("run", "model.json", word, "--labels", "names.csv", "-o", name)
    shutil.copy("model.json", "model.dot")
    assert refused("draw", "model.dot", "-o", "model.dot")


def test_one_of_several_pictures(echo, refused):
    with open("out-1.png", "wb") as file:
        np.save(file, np.zeros((2, 5, 5, 1)))
    assert refused("run", echo(None), "out-1.png", "-o", "out.png")


@pytest.mark.parametrize("name", ["mlnet_cifar_ckpt", "serving_half_plus_two_tf2"])
def test_weights(name, refused):
    case = Case(name)
    shutil.copytree(case.folder, "m")
    weights = [*Path("m").rglob("*.index"), *Path("m").rglob("*.data-*")]
    assert weights
    for path in weights:
        assert refused("freeze", Path("m", case.model), path)


def test_many_files(cli, echo, refused):
    model = echo((None, 2))
    os.makedirs("in/sub")
    for name in "in/a.csv", "in/b.csv", "in/sub/c.csv", "elsewhere.csv":
        Path(name).write_text("1,2\n")
    os.symlink("../elsewhere.csv", "in/link.csv")
    for target in "in/a.csv", "in/sub", "elsewhere.csv":
        assert refused("run", model, "in", "-o", target)
    assert refused("run", model, "in/a.csv", "in/b.csv", "-o", "in/b.csv")
    for target in "in/results.csv", "in/results.jsonl":
        for _ in range(2):
            assert cli("run", model, "in", "-o", target).code == 0
        assert Path(target).read_text().count("in/") == 4
        os.remove(target)
    Path("in/a.csv.json").write_text("[3, 4]")
    assert refused("run", model, "in", "-o", "in", "--format", "json")
