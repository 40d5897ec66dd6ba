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
