import argparse
import io
import random

import numpy as np
import pytest

import tfc
from tfc.cli.inputs import readers
from tfc.cli.inputs.labels import Labels
from tfc.inputs.columns import Wanted

PIECES = [*'0123,,;;..\n\n\n\t "[]{}:#-é', "x", '"x"', "nan", "1e999", "9" * 400, "true", "sep=;"]


def saved(save):
    file = io.BytesIO()
    save(file, np.ones((2, 3)))
    return file.getvalue()


@pytest.mark.filterwarnings("ignore")
def test_any_file_gives_a_result_or_an_error_of_ours(tmp_path):
    parser = argparse.ArgumentParser()
    readers.add_flags(parser)
    flags = [[], [], ["--decimal", ","], ["--skip-rows", "1"], ["--columns", "x"]]
    chance, outcomes = random.Random(0), set()
    for _ in range(1500):
        path = tmp_path / chance.choice(["a.csv", "a.txt", "a.json", "a.npy"])
        data = "".join(chance.choices(PIECES, k=chance.randrange(1, 14))).encode()
        if path.suffix == ".npy":
            data = bytearray(saved(chance.choice([np.save, np.savez])))
            data[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(data)
        dtype = chance.choice([tfc.float32, tfc.int32, tfc.bool, tfc.string])
        spec = tfc.TensorSpec("x", dtype, chance.choice([None, (), (None,), (None, 3), (2, 1)]))
        args = parser.parse_args(chance.choice(flags))
        try:
            assert (
                readers.read_file(str(path), "x", Wanted({"x": spec}, ["x"], {}), args)["x"].dtype
                == dtype.numpy
            )
            outcomes.add("read")
        except tfc.Error as error:
            assert path.name in str(error)
            outcomes.add("refused")
        try:
            assert set(Labels(str(path)).names(2)) <= {0, 1}
        except tfc.Error as error:
            assert path.name in str(error)
    assert outcomes == {"read", "refused"}


def test_arrays_appended_to_one_file_are_not_lost(cli, echo):
    with open("in.npy", "wb") as file:
        np.save(file, [1.0])
        np.save(file, [2.0])
    assert cli("run", echo((None,)), "in.npy").failed_with("several arrays", "savez")
