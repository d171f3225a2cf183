"""Device arrays from Python, on the stand-in for NCCL and the CUDA driver."""

import sys
from pathlib import Path

import pytest

from support import COMMAND, built


@pytest.mark.parametrize("device_transport", ["nccl", "staged"])
def test_collectives_on_device_arrays(processes, device_transport):
    nccl = built("tests/device/stand_in/libnccl_stand_in.so")
    env = {"LD_LIBRARY_PATH": nccl.parent, "RALLYPOINT_NCCL_PATH": nccl}
    rank = Path(__file__).parent / "peers/on_device.py"
    job = processes.run(COMMAND, "run", "-n", 2, "--", sys.executable, rank, device_transport, env=env)
    assert job.stdout.count("checked") == 2
