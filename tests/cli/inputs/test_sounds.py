import numpy as np
import pytest

import tfc

soundfile = pytest.importorskip("soundfile")


def tone(rate, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.fixture
def fed(cli, echo):
    def run(shape, *flags, dtype=tfc.float32, name="in.wav"):
        done = cli("run", echo(shape, dtype), name, "--save", "out.npy", *flags)
        assert done.code == 0, done.err
        return np.load("out.npy"), done.err

    return run


@pytest.mark.parametrize("name", ["in.wav", "in.flac"])
def test_a_sound_is_resampled_and_mixed(fed, name):
    soundfile.write(name, np.stack([2 * tone(44100) * 0.99, 0 * tone(44100)], 1), 44100)
    samples, _ = fed((1, None), "--rate", 16000, name=name)
    np.testing.assert_allclose(samples[0, 200:-200], 0.99 * tone(16000)[200:-200], atol=1e-3)
    samples, warning = fed((None, 2), name=name)
    assert samples.shape == (11025, 2) and "44100 Hz" in warning


def test_integers_get_the_files_own_numbers(fed):
    soundfile.write("in.wav", np.int16([-32768, -1, 0, 32767]), 8000)
    assert fed((None,), dtype=tfc.int16)[0].tolist() == [-32768, -1, 0, 32767]


def test_a_fixed_length(cli, echo, fed):
    soundfile.write("in.wav", tone(8000), 8000)
    samples, warning = fed((None, 3000))
    assert "padding" in warning and samples[0, 1999] and not samples[0, 2000:].any()
    assert cli("run", echo((None, 1000)), "in.wav").failed_with("2000 frames", "--fit crop")
    assert np.array_equal(fed((None, 1000), "--fit", "crop")[0], samples[:, :1000])


def test_a_graph_that_decodes_wav_files_itself(cli, g, tmp_path):
    g.identity(g.decode_wav(g.placeholder(tfc.string, ()))[1], name="rate")
    (tmp_path / "wav.pb").write_bytes(g.to_bytes())
    soundfile.write("in.flac", tone(44100), 44100)
    assert cli("run", "wav.pb", "in.flac", "--rate", 16000, "--json").json == {"rate": 16000}


def test_a_file_that_is_no_sound(cli, echo, tmp_path):
    (tmp_path / "in.wav").write_bytes(b"RIFF....WAVEnothing")
    assert cli("run", echo((None,)), "in.wav").failed_with("cannot decode in.wav")
