import threading

import pytest

from tfc import workers


def test_a_job_meanwhile_is_over_with_its_block():
    started, before = threading.Event(), set(threading.enumerate())

    def job():
        started.set()
        raise KeyError("from the job")

    with pytest.raises(KeyError, match="from the job"), workers.meanwhile(job):
        assert started.wait(30)
    assert set(threading.enumerate()) <= before
