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


def test_a_forked_child_is_told_that_it_cannot_use_grpc(processes):
    script = """
import os, rallypoint as rp
with rp.Tracker(workers=1, host="127.0.0.1", protocol="federated", plaintext=True) as server:
    settings = server.worker_args()
    if os.fork() == 0:
        rp.join(**settings, federated_rank=0)
    os.wait()
"""
    run = processes.run(sys.executable, "-c", script, env={"PYTHONPATH": built("tools/python")})
    assert "gRPC does not survive a fork" in run.stderr


def test_objects_from_other_parties_are_plain_data(processes):
    script = """
import numpy as np, pytest, rallypoint as rp
with (
    rp.Tracker(workers=1, host="127.0.0.1", protocol="federated", plaintext=True) as server,
    rp.join(**server.worker_args(), federated_rank=0) as comm,
):
    plain = {"sizes": [1, 2.5, 3j], "name": (b"north", None)}
    assert comm.allgather_object(plain) == [plain]
    assert comm.allgather(np.float32(1.5)) == [comm.broadcast(np.float32(1.5))] == [1.5]
    for call in comm.allgather_object, comm.broadcast_object:
        with pytest.raises(rp.Error, match="builtin_function.*plain data"):
            call(print)
"""
    processes.run(sys.executable, "-c", script, env={"PYTHONPATH": built("tools/python")})


def test_a_party_that_claims_more_than_a_host_holds_is_named(processes):
    script = """
import concurrent.futures, mmap, numpy as np, pytest, rallypoint as rp
with rp.Tracker(workers=2, host="127.0.0.1", protocol="federated", plaintext=True) as server:
    def party(rank):
        comm = rp.join(**server.worker_args(), federated_rank=rank)
        # PROT_READ alone makes it address space, which takes no memory.
        part = mmap.mmap(-1, 1 << 42, mmap.MAP_PRIVATE, mmap.PROT_READ) if rank else b"small"
        part = np.frombuffer(part, np.uint8)
        with pytest.raises(rp.Error, match=f"rank 1 offers a part of {1 << 42} bytes"):
            comm.allgatherv(part)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(party, (0, 1)))
    server.stop()
"""
    processes.run(sys.executable, "-c", script, env={"PYTHONPATH": built("tools/python")})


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
