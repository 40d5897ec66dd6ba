import tfc
from tests.support import run_process


def test_doctor(cli, monkeypatch):
    monkeypatch.setenv("TF_TOKEN_example", "private")
    done = cli("doctor")
    assert done.code == 0 and "private" not in done.out
    assert "\nLiteRT " in done.out
    assert all(x in done.out for x in (tfc.library_path(), tfc.library_version(), "CPU:0: works"))
    lost = run_process("-m", "tfc", "doctor", env={"TFC_LIBRARY": "absent.so"}, check=False)
    assert lost.returncode == 1 and "pip install" in lost.stderr and "Traceback" not in lost.stderr
