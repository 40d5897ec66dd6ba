import json

import numpy as np

import tfc


def test_saving(cli, axpy, echo, tmp_path):
    assert cli("run", axpy, 2, "1,2", "--save", "out.npz").code == 0
    assert {k: v.tolist() for k, v in np.load("out.npz").items()} == {
        "scaled": [[2, 4]],
        "file": [[2, 3]],
    }
    cli("run", axpy, 2, "1,2", "--save", "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["scaled"] == [[2, 4]]
    cli("run", axpy, 2, "1,2", "--save", "out.csv", "--outputs", "scaled")
    assert np.loadtxt("out.csv", delimiter=",").tolist() == [2, 4]
    cli("run", echo((None,), tfc.string), "text", "--save", "out.npy")
    assert np.load("out.npy").tolist() == [b"text"]
    cli("run", echo((None,), tfc.bfloat16), "1.5", "--save", "out.npy")
    assert np.load("out.npy").tolist() == [1.5]
