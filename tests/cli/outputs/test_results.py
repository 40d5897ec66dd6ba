import pytest

import tfc


def test_class_numbers_are_not_taken_for_scores(cli, echo):
    assert cli("run", echo((None,), tfc.int64), "3,7", "--top", 1).failed_with("--outputs")


def test_printing(cli, echo):
    assert cli("run", echo((None,)), "0.5,2").out == "y: float32 [2]\n  [0.5 2. ]\n"
    assert cli("run", echo((None,)), "0.1,nan", "--json").out == '{"y": [0.1, "nan"]}\n'
    rows = cli("run", echo((None, 3)), "[[1, 3, 2], [9, 0, 0]]", "--top", 2).out
    assert rows == "row 0:\n  1  3.0000\n  2  2.0000\nrow 1:\n  0  9.0000\n  1  0.0000\n"
    picks = cli("run", echo((None, 3)), "1,3,2", "--top", 1, "--json").json
    assert picks == {"y": [[{"index": 1, "label": "1", "score": 3}]]}


@pytest.mark.parametrize("for_each_row", [False, True])
def test_top_uses_the_models_own_names(cli, for_each_row, g, tmp_path):
    x, names = g.placeholder(tfc.float32, (None, 3)), g.constant(["ant", "bee", "cat"])
    g.identity(x, name="scores")
    g.identity(g.broadcast_to(names, g.shape(x)) if for_each_row else names, name="classes")
    (tmp_path / "named.pb").write_bytes(g.to_bytes())
    flags = "--outputs", "scores,classes", "--top", 2, "--json"
    rows = cli("run", "named.pb", "[[1,3,2],[5,0,4]]", *flags).json["scores"]
    assert [[pick["label"] for pick in row] for row in rows] == [["bee", "cat"], ["ant", "cat"]]
