"""examples/service.py, over HTTP on loopback."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import tfc
from tests.serving.models import scaling, until
from tests.support import ROOT, run_process

httpx, psutil = pytest.importorskip("httpx"), pytest.importorskip("psutil")
uvicorn = pytest.importorskip("uvicorn")
service = pytest.importorskip("examples.service")


@contextmanager
def serving(path, **keywords):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(service.create_app(path, **keywords), log_level="error"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def test_answers_and_refusals(rng):
    path, image = ROOT / "examples/digits.pb", rng.random((2, 8, 8, 1))
    with serving(path, isolated=False) as client:
        answer = client.post("/predict", json={"image": image.tolist()}).json()
        np.testing.assert_allclose(answer["probabilities"], tfc.load(path)(image), 1e-4)
        wrong = client.post("/predict", json={"image": [1]})
        assert wrong.status_code == 422 and "must have shape" in wrong.text
        assert client.post("/predict", content=b"[").status_code == 400
        large = iter([b" " * service.MAX_BYTES, b" "])
        assert client.post("/predict", content=large).status_code == 413


def test_it_follows_versions_and_outlives_its_child(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "MAX_SECONDS", 60)
    (tmp_path / "1.pb").write_bytes(scaling(1.0))
    others = set(psutil.Process().children())

    def factors(client):
        def ask(i):
            return client.post("/predict", json={"x": [[i, i, i]]}).json()["y"][0][0] / i

        with ThreadPoolExecutor(8) as pool:
            return set(pool.map(ask, range(1, 25)))

    with serving(tmp_path) as client:
        assert factors(client) == {1}
        (child,) = set(psutil.Process().children()) - others
        child.kill()
        assert factors(client) == {1}
        (tmp_path / "2.pb").write_bytes(scaling(2.0))
        until(lambda: client.get("/status").json()["version"] == 2)
        assert factors(client) == {2}
    assert set(psutil.Process().children()) <= others


def test_it_stops_by_itself():
    result = run_process(ROOT / "examples/service.py", "--port", 0, "--seconds", 0.2)
    assert "shutdown complete" in result.stderr
