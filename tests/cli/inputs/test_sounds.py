import io

import numpy as np
import pytest

import tfc
from tests.support import Case

soundfile = pytest.importorskip("soundfile")


def tone(rate, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.fixture
def fed(cli, echo):
    def run(shape, *flags, dtype=tfc.float32, name="in.wav"):
        done = cli("run", echo(shape, dtype), name, "--save", "out.npy", "--rate", "file", *flags)
        assert done.code == 0, done.err
        return np.load("out.npy"), done.err

    return run


@pytest.mark.parametrize("name", ["in.wav", "in.flac"])
def test_a_sound_is_resampled_and_mixed(fed, name):
    soundfile.write(name, np.stack([2 * tone(44100) * 0.99, 0 * tone(44100)], 1), 44100)
    samples, _ = fed((1, None), "--rate", 16000, name=name)
    np.testing.assert_allclose(samples[0, 200:-200], 0.99 * tone(16000)[200:-200], atol=1e-3)
    assert fed((None, 2), name=name)[0].shape == (11025, 2)


@pytest.mark.parametrize("dtype", [tfc.float32, tfc.string])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_sound_needs_a_rate(cli, dtype, echo, rate):
    soundfile.write("in.wav", tone(rate), rate)
    assert cli("run", echo((None,), dtype), "in.wav").failed_with(f"{rate} Hz", "--rate file")
    assert cli("run", echo((None,), dtype), "in.wav", "--rate", "16k").failed_with("16000")


def test_a_keyword_is_the_same_at_any_rate(cli):
    case = Case("kws_ds_cnn")
    (data,) = case.feed_values().values()
    samples, rate = soundfile.read(io.BytesIO(data))
    soundfile.write("own.wav", samples, rate)
    soundfile.write("high.wav", pytest.importorskip("soxr").resample(samples, rate, 44100), 44100)
    assert cli("run", case.path, "high.wav").failed_with("--rate")
    own, high = (
        cli("run", case.path, name, "--rate", given, "--json").json["labels_softmax"]
        for name, given in (("own.wav", "file"), ("high.wav", rate))
    )
    case.check([np.float32(own)])
    assert np.argmax(own) == np.argmax(high)


@pytest.mark.parametrize(
    ("found", "shape", "expected"),
    [
        ((4, 1), (None, 4), {"NT": (1, 4), "TC": (4, 4)}),
        ((40, 2), (None, None), {"NT": (1, 40), "TC": (40, 2), "CT": (2, 40)}),
        ((40, 1), (None, None, None), {"NTC": (1, 40, 1), "NCT": (1, 1, 40)}),
        ((40, 1), (None, None), (1, 40)),
        ((40, 2), (None, 40), (1, 40)),
        ((40, 2), (None, 1), (40, 1)),
        ((40, 1), (None, 2), (40, 2)),
        ((40, 4), (None, 4), (40, 4)),
        ((40, 2), (2, None), (2, 40)),
        ((40, 2), (None, 1, None), (1, 1, 40)),
        ((40, 1), (1, None, 1), (1, 40, 1)),
        ((4, 1), (4,), (4,)),
    ],
)
def test_a_shape_that_reads_several_ways_is_asked_about(cli, echo, expected, fed, found, shape):
    soundfile.write("in.wav", np.full(found, 0.5), 8000)
    if isinstance(expected, tuple):
        assert np.array_equal(fed(shape)[0], np.full(expected, 0.5))
        return
    done = cli("run", echo(shape), "in.wav", "--rate", "file")
    for axes, own in expected.items():
        assert done.failed_with(f"--axes {axes}")
        assert np.array_equal(fed(shape, "--axes", axes)[0], np.full(own, 0.5))


def test_integers_get_the_files_own_numbers(fed):
    soundfile.write("in.wav", np.int16([-32768, -1, 0, 32767]), 8000)
    assert fed((None,), dtype=tfc.int16)[0].tolist() == [-32768, -1, 0, 32767]


def test_a_fixed_length(cli, echo, fed):
    soundfile.write("in.wav", tone(8000), 8000)
    samples, warning = fed((None, 3000))
    assert "padding" in warning and samples[0, 1999] and not samples[0, 2000:].any()
    done = cli("run", echo((None, 1000)), "in.wav", "--rate", 8000)
    assert done.failed_with("2000 frames", "--fit crop")
    assert np.array_equal(fed((None, 1000), "--fit", "crop")[0], samples[:, :1000])


def test_a_graph_that_decodes_wav_files_itself(cli, g, tmp_path):
    g.identity(g.decode_wav(g.placeholder(tfc.string, ()))[1], name="rate")
    (tmp_path / "wav.pb").write_bytes(g.to_bytes())
    soundfile.write("in.flac", tone(44100), 44100)
    assert cli("run", "wav.pb", "in.flac", "--rate", 16000, "--json").json == {"rate": 16000}
    assert cli("run", "wav.pb", "in.flac", "--rate", "file", "--json").json == {"rate": 44100}


def test_a_file_that_is_no_sound(cli, echo, tmp_path):
    (tmp_path / "in.wav").write_bytes(b"RIFF\x0b\0\0\0WAVEnothing")
    assert cli("run", echo((None,)), "in.wav").failed_with("cannot decode in.wav")


@pytest.mark.parametrize("divisor", [32768, 32767, 1])
def test_a_model_that_scales_samples_itself_gets_them_whole(cli, divisor, g, tmp_path):
    g.tanh(g.placeholder(tfc.float32, (1, None), name="x") / divisor, name="y")
    (tmp_path / "m.pb").write_bytes(g.to_bytes())
    soundfile.write("in.wav", tone(8000), 8000)
    found = cli("run", "m.pb", "in.wav", "--rate", "file", "--json").json["y"]
    np.testing.assert_allclose(found, np.tanh([tone(8000)]), atol=1e-4)
