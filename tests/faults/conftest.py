import functools

import pytest

pytest.register_assert_rewrite("puppets", "chaos", "groups")

from puppets import Job  # noqa: E402


@pytest.fixture
def new_job(processes):
    return functools.partial(Job, processes)


@pytest.fixture(params=["tcp", "auto"], ids=["tcp", "shm"])
def job_on_each_transport(request, new_job):
    return functools.partial(new_job, transport=request.param)
