def test_bench(cli, echo):
    report = cli("bench", echo((None, None, 2)), "--runs", 7, "--batch", 3, "--json").json
    assert (report["runs"], report["inputs"]) == (7, {"x": [3, 64, 2]})
    assert 0 < report["fastest"] <= report["median"] <= report["p99"]
    assert cli("bench", echo(None)).failed_with("x=FILE", "--shape")
    assert cli("bench", echo(None), "--shape", "x=2,5", "--runs", 1, "--json").json["inputs"] == {
        "x": [2, 5]
    }
    assert "median" in cli("bench", echo(None), "1,2", "--seconds", 0.01).out


def test_comparing_with_the_files_own_graph(cli, echo):
    path = echo((None, 2))
    assert cli("bench", path, "--runs", 3, "--compare", "--json").json["unoptimized_median"] > 0
    assert "speed-up" in cli("bench", path, "--runs", 3, "--compare").out
    assert cli("bench", path, "--compare", "--no-optimize").failed_with("--no-optimize")


def test_a_size_that_would_not_be_timed_is_refused(cli, echo):
    assert cli("bench", echo((1, 2)), "--batch", 8).failed_with("--batch")
    assert cli("bench", echo((8, 2)), "--batch", 8, "--runs", 1).code == 0
    assert cli("bench", echo((None, 2)), "1,2", "--batch", 8).failed_with("--batch")
    assert cli("bench", echo((None, 2)), "--size", 8).failed_with("--size")
    assert cli("bench", echo((None, 2)), "1,2", "--shape", "x=4,2").failed_with("--shape")
