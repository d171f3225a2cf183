"""What run_on_gpu gives the tests that it starts, and how they report."""

import hashlib
import os
import re
import shutil
import sys

import pytest
from device_jobs import STAND_IN, python_path, report_target

from support import SOURCE_DIR


def write_script(path, body):
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_the_kit_reserves_time_for_the_figures_and_keeps_the_users_python_path(processes, tmp_path):
    """In a tree without sources, and with a `timeout` that only shows what it was given."""
    for folder in ("common", "tracker", "worker", "tools/cli", "tools/python", "tests/device", "examples/cuda"):
        (tmp_path / folder).mkdir(parents=True)
    kit = tmp_path / "build-gpu-kit"
    write_script(kit / "tools/cli/rallypoint", "")
    write_script(tmp_path / "bin/timeout", 'echo "$3 s with $PYTHONPATH: 1 passed"')
    (kit / "fingerprint").write_text(f"{hashlib.sha256().hexdigest()}  -")
    script = shutil.copy(SOURCE_DIR / "tests/device/run_on_gpu", tmp_path / "tests/device")

    done = processes.run(script, env=STAND_IN | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PYTHONPATH": "/mine"})
    scenarios, figures = map(int, re.findall(r"^(\d+) s with \S+/pytest:/mine:", done.stdout, re.MULTILINE))
    assert scenarios <= 420 < figures <= 570


def test_a_rank_finds_the_modules_that_the_tests_find(processes, tmp_path, monkeypatch):
    (tmp_path / "only_in_the_kit.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    processes.run(sys.executable, "-c", "import only_in_the_kit, rallypoint", env=python_path())


def test_a_missed_target_is_no_pass(capsys):
    report_target("quick", 0.5, 1, "s", on_gpu=True)
    with pytest.raises(pytest.xfail.Exception):
        report_target("slow", 1.5, 1, "s", on_gpu=True)
    assert capsys.readouterr().out == "figure: quick; target under 1 s: met\nfigure: slow; target under 1 s: missed\n"
