import pytest

from tests.native import remote
from tfc.native import library


@pytest.fixture(scope="session", params=remote.MACHINES)
def command(request, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("native") if cache else tmp_path_factory.mktemp("native")
    return remote.command_for(request.param, folder)


@pytest.fixture
def every_machine(command, monkeypatch):
    """Sends the test's jobs to each variant of the kernels, with threads however small they are."""
    machine = remote.Remote(command)
    monkeypatch.setattr(library.Job, "run", lambda job, data=None: machine.run(job, data or {}))
    monkeypatch.setattr(library, "_BYTES_FOR_A_THREAD", 1)
    with machine.process:
        yield
    assert machine.jobs
    assert machine.process.returncode == 0
