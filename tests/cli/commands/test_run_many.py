import csv
import json
import os
import sys
import tracemalloc

import numpy as np
import pytest

import tfc


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    files = {"a.csv": "1,2", "b.csv": "1,x", "c.json": "[3, 4]", "sub/a.csv": "5,6", ".hidden": "?"}
    for name, text in files.items():
        (tmp_path / "in" / name).write_text(text)
    return "in"


def test_a_bad_file_does_not_cost_the_others(cli, axpy, folder):
    done = cli("run", axpy, "a=2", folder, "--json")
    records = [json.loads(line) for line in done.out.splitlines()]
    assert [r["file"] for r in records] == ["in/a.csv", "in/b.csv", "in/c.json", "in/sub/a.csv"]
    scaled = [r["outputs"]["scaled"] for r in records if "error" not in r]
    assert scaled == [[[2, 4]], [[6, 8]], [[10, 12]]]
    first, last = done.err.splitlines()
    assert done.code == 1 and "in/b.csv, line 1" in first and "1 of 4" in last


def test_saving_the_results_of_many_files(cli, axpy, folder, tmp_path):
    for _ in range(2):
        assert "1 of 4" in cli("run", axpy, "a=2", f"x={folder}", "--save", "in/out").err
    assert np.load("in/out/sub/a.csv.npz")["scaled"].tolist() == [[10, 12]]
    assert cli("run", axpy, "a=2", "in/a.csv", "in/c.json", "--save", "out.jsonl").code == 0
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2
    assert cli("run", axpy, "a=2", folder, "--save", "out.npz").failed_with(".jsonl")
    (tmp_path / "empty").mkdir()
    assert cli("run", axpy, "a=2", "empty").failed_with("no files")


def test_a_missing_input_is_reported_once_for_a_folder(cli, axpy, folder):
    assert cli("run", axpy, f"x={folder}").failed_with("'a'")


def test_the_bar_shows_on_a_terminal(cli, axpy, folder, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "/4 [" in cli("run", axpy, "a=2", folder).err


def test_memory_does_not_grow_with_the_folder(cli, echo):
    os.mkdir("in")
    for index in range(60):
        np.save(f"in/{index}.npy", np.zeros(2**17, "f"))
    model = echo((None,))
    cli("run", model, "in/0.npy", "in/1.npy", "--top", 1)
    tracemalloc.start()
    done = cli("run", model, "in", "--top", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert done.out.count(".npy") == 60 and peak < 20 * 2**19


@pytest.mark.parametrize("batch", [1, 2, 100])
def test_batches_give_the_same_table(cli, axpy, batch, folder, tmp_path):
    assert cli("run", axpy, "a=2", folder, "--batch", batch, "--save", "r.csv").code == 1
    header, *rows = csv.reader((tmp_path / "r.csv").read_text().splitlines())
    assert header == ["file", "scaled_0", "scaled_1", "file_0", "file_1", "error"]
    assert rows[0] == ["in/a.csv", "2.0", "4.0", "2.0", "3.0", ""]
    assert [row[1] for row in rows] == ["2.0", "", "6.0", "10.0"] and "line 1" in rows[1][-1]


def test_batch_joins_the_runs(cli, folder, g, tmp_path, monkeypatch):
    g.mul(g.placeholder(tfc.float32, (None, 2), name="x"), 2.0)
    (tmp_path / "twice.pb").write_bytes(g.to_bytes())
    sizes, run = [], tfc.Model.run

    def counted(model, feeds, *rest):
        sizes.append(len(feeds["x"]))
        return run(model, feeds, *rest)

    monkeypatch.setattr(tfc.Model, "run", counted)
    cli("run", "twice.pb", folder, "--batch", 4, "--json")
    assert sizes == [3]


def test_batch_does_not_change_a_result(cli, folder, g, tmp_path):
    x = g.placeholder(tfc.float32, (None, 2))
    g.fill(g.shape(x)[:1], g.shape(x)[0], name="rows")
    (tmp_path / "rows.pb").write_bytes(g.to_bytes())
    lines = cli("run", "rows.pb", folder, "--batch", 4, "--json").out.splitlines()
    assert [json.loads(line).get("outputs") for line in lines].count({"rows": [1]}) == 3
