"""The scripts in backend_jobs/, each of which makes many checks after one import of PyTorch."""

import re
from pathlib import Path

import pytest

JOBS = Path(__file__).parent / "backend_jobs"
MIXED = "cpu:rallypoint,cuda:gloo"


@pytest.fixture
def passes(torch_jobs):
    def run(name, *arguments):
        job = torch_jobs.alone(JOBS / name, *arguments)
        assert job.wait(280) == 0
        checks = re.findall(r"^def (check_\w+)", (JOBS / name).read_text(), re.MULTILINE)
        assert re.findall(r"^passed (\w+)", job.stdout, re.MULTILINE) == checks
        return job

    return run


@pytest.mark.ci
def test_every_call(passes):
    assert "rallypoint" not in passes("calls.py", "rallypoint").stderr


@pytest.mark.full
def test_training(passes):
    passes("training.py", "rallypoint")


@pytest.mark.full
@pytest.mark.parametrize("name", ["calls.py", "training.py"])
def test_beside_a_backend_for_another_device(passes, torch_version, name):
    if torch_version < (2, 16):
        pytest.skip("refused before PyTorch 2.16, which failures.py checks")
    passes(name, MIXED)


@pytest.mark.full
def test_failures_and_endings(passes):
    passes("failures.py")
