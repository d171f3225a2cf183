"""The server and the parties through the Python package."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support import SOURCE_DIR, built

JOB = Path(__file__).with_name("python_job.py")
RESULT = "{(True, 6)} succeeded\n"


@pytest.mark.ci
def test_the_built_package_serves_and_joins(processes, certificates):
    run = processes.run(sys.executable, JOB, certificates, env={"PYTHONPATH": built("tools/python")})
    assert run.stdout == RESULT


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_the_pip_command_in_the_error_message_installs_the_plugin(processes, certificates, tmp_path):
    without = {"PYTHONPATH": built("tools/python"), "RALLYPOINT_FEDERATED_PLUGIN": tmp_path / "absent.so"}
    advice = processes.run(sys.executable, JOB, certificates, env=without, status=1).stderr
    command = shlex.split(re.search(r"`(pip install .*?)`", advice)[1])

    python = tmp_path / "bin/python"
    processes.run(sys.executable, "-m", "venv", tmp_path)
    processes.run(python, "-m", *command, cwd=SOURCE_DIR, timeout=1400)
    assert processes.run(python, JOB, certificates, env={"PYTHONPATH": None}).stdout == RESULT
