import functools

import pytest
from device_jobs import Job


@pytest.fixture
def job(processes, start_tracker):
    yield functools.partial(Job, processes, start_tracker)
    assert not [child for child in processes.started if "broken rule" in child.stderr]
