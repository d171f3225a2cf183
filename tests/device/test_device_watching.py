"""`rallypoint run --torch` on a script that uses PyTorch's own NCCL. Only run_on_gpu collects this file."""

import importlib.metadata
import re
import sys
from pathlib import Path

import pytest
from device_jobs import DEVICES, need_module, python_path

from support import COMMAND

RANK = Path(__file__).parent / "watched_rank.py"


@pytest.fixture
def run(processes, tmp_path):
    need_module("torch")
    launcher = [
        COMMAND,
        "run",
        "--torch",
        "-n",
        2,
        "--grace",
        5,
        "--",
        sys.executable,
        RANK,
        "nccl",
        tmp_path / "store",
    ]
    return lambda story: processes.run(*launcher, story, env=DEVICES | python_path(), status=None)


def verdict_of(launcher):
    assert launcher.returncode != 0
    return re.findall(r"the job failed: (.*)", launcher.stderr)[-1]


def test_a_healthy_job_with_a_graph_runs_in_silence(run):
    launcher = run("healthy")
    assert launcher.returncode == 0 and launcher.stdout.count("checked") == 2
    assert "rallypoint:" not in launcher.stderr and "watching" not in launcher.stderr


def test_a_killed_rank_is_named(run):
    assert verdict_of(run("kill")).startswith("rank 1 ")


def test_a_hung_rank_is_named_though_the_watchdog_ends_the_other_first(run):
    if tuple(map(int, importlib.metadata.version("torch").split(".")[:2])) < (2, 14):
        pytest.skip("NOT TESTED: NCCL's calls are watched from PyTorch 2.14")
    verdict = verdict_of(run("hang"))
    (line,) = (number for number, text in enumerate(RANK.read_text().splitlines(), 1) if text.endswith("# hang"))
    assert verdict.startswith("rank 1 ") and "all_reduce" in verdict and f"{RANK.name}:{line} " in verdict
