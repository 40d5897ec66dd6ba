import sys
import wave

import numpy as np
import pytest

import tfc

soundfile = pytest.importorskip("soundfile")


def tone(rate):
    return np.sin(2 * np.pi * 440 * np.arange(rate // 2) / rate) / 2


def test_a_wav_file_of_the_standard_library(tmp_path, rng):
    pcm = rng.integers(-32768, 32768, (100, 2), np.int16)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    samples, rate = tfc.io.read_audio(tmp_path / "a.wav")
    assert rate == 8000 and samples.dtype == np.float32 and np.array_equal(samples, pcm / 32768)
    mono, _ = tfc.io.read_audio(tmp_path / "a.wav", mono=True)
    np.testing.assert_allclose(mono, pcm.mean(1, keepdims=True) / 32768)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.aiff"])
def test_resampling_gives_the_same_tone(tmp_path, name):
    soundfile.write(tmp_path / name, tone(44100), 44100)
    samples, rate = tfc.io.read_audio(tmp_path / name, rate=16000)
    assert (samples.shape, rate) == ((8000, 1), 16000)
    np.testing.assert_allclose(samples[500:-500, 0], tone(16000)[500:-500], atol=0.03)


def test_a_cut_wav_file_is_refused_and_a_streamed_one_is_read(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, tone(8000), 8000)
    whole = path.read_bytes()
    path.write_bytes(whole[:4000])
    with pytest.raises(tfc.DataLossError, match="4,000 of 8,044 bytes"):
        tfc.io.read_audio(path)
    for size in 0xFFFFFFFF, 0x7FFFF000:
        unknown = size.to_bytes(4, "little")
        path.write_bytes(whole[:4] + unknown + whole[8:40] + unknown + whole[44:])
        assert tfc.io.read_audio(path)[0].shape == (4000, 1)


def test_mistakes(tmp_path, monkeypatch):
    (tmp_path / "a.wav").write_bytes(b"<html>")
    with pytest.raises(tfc.InvalidArgumentError, match=r"a\.wav"):
        tfc.io.read_audio(tmp_path / "a.wav")
    with pytest.raises(tfc.InvalidArgumentError, match="rate"):
        tfc.io.read_audio(tmp_path / "a.wav", 0)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(tfc.Error, match="extra 'audio'"):
        tfc.io.read_audio(tmp_path / "a.wav")
