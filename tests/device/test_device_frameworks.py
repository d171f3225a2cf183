"""CuPy's and PyTorch's arrays. Only run_on_gpu collects this file."""

import sys
from pathlib import Path

import pytest
from device_jobs import STAGED, need_module, python_path

RANK = Path(__file__).parent / "with_framework.py"


def check_ranks(job, script, env):
    ranks = job(*[f"{RANK} {script}"] * 2, program=sys.executable, env=python_path() | env)
    for worker in ranks.workers:
        assert worker.wait() == 0
        assert "checked" in worker.stdout


@pytest.mark.parametrize("path", [{}, STAGED], ids=["nccl", "staged"])
@pytest.mark.parametrize("framework", ["cupy", "torch"])
def test_arrays_of_a_framework(job, framework, path):
    need_module(framework)
    check_ranks(job, f"on_{framework}", path)


@pytest.mark.parametrize("implicit_order", [0, 1])
def test_beside_pytorchs_own_nccl(job, tmp_path, implicit_order):
    need_module("torch")
    check_ranks(job, f"beside_torch_distributed {tmp_path / 'store'}", {"NCCL_LAUNCH_ORDER_IMPLICIT": implicit_order})
