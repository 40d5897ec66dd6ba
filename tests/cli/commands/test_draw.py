import shutil

from tests.support import Case


def test_draw(cli, tmp_path, monkeypatch):
    path = Case("haskell_mnist_init").path
    text = cli("draw", path, "--outputs", "Wx_b/Softmax").out
    assert "Softmax" in text and "?\N{MULTIPLICATION SIGN}10" in text and "train" not in text
    assert "train" in cli("draw", path, "--all").out
    assert "TRTEngineOp" in cli("draw", Case("minigo_tensorrt").path).out
    assert cli("draw", path, "-o", "a.jpg").failed_with(".svg")
    assert cli("draw", path, "--outputs", "Wx_b/Softmx").failed_with("Wx_b/Softmax")
    if shutil.which("dot"):
        assert cli("draw", path, "-o", "a.png").code == 0
        assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setenv("PATH", "")
    assert cli("draw", path, "-o", "a.svg").failed_with("Graphviz")
