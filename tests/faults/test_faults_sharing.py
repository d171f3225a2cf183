"""Which ranks share memory, and what happens where they cannot."""

import re
from pathlib import Path

import pytest
from puppets import kill, script, together

from support import COMMAND

COUNT = 1 << 20


def shared_memory(worker):
    """The inodes that it has mapped."""
    return set(re.findall(r"(\d+) +/memfd:rallypoint", Path(f"/proc/{worker.pid}/maps").read_text()))


@pytest.mark.parametrize(("transport", "regions"), [("auto", 1), ("tcp", 0)])
def test_ranks_of_one_host_share_memory_unless_told_not_to(new_job, transport, regions):
    first, *others = map(shared_memory, new_job(3, transport=transport).form())
    assert len(first) == regions
    assert others == [first, first]


def test_each_network_namespace_has_its_own_and_none_is_in_dev_shm(new_job, network):
    hosts = [network.add_host(), network.add_host()]
    for host in hosts:
        host.shell("mount -t tmpfs -o size=4k tmpfs /dev/shm")
    workers = new_job(4, on=hosts[0]).form(hosts * 2)
    together(workers, "allreduce", count=COUNT)
    regions = list(map(shared_memory, workers))
    assert regions[0] == regions[2] != regions[1] == regions[3]
    assert all(regions)
    kill(*workers)
    for host in hosts:
        host.shell('test -z "$(ls -A /dev/shm)"')


def allreduce_under(processes, wrapper):
    """Three ranks, each started by the shell words in `wrapper`, which may use $RALLYPOINT_TASK_ID."""
    commands = script("join", {"do": "allreduce", "count": COUNT}, "leave")
    wrapped = ["sh", "-c", f'exec {wrapper} "$@"', "-", *commands]
    job = processes.run(COMMAND, "run", "-n", 3, "--", *wrapped, env={"RALLYPOINT_LOG_LEVEL": "debug"})
    assert '"error"' not in job.stdout
    return job.stderr


@pytest.mark.parametrize("wrapper", ["unshare -r", "unshare -rpf --mount-proc"], ids=["user", "user and PID"])
def test_ranks_in_rootless_containers_share_memory(processes, wrapper):
    assert allreduce_under(processes, wrapper).count("sharing memory with the 3 ranks") == 3


def test_if_one_rank_cannot_share_the_whole_host_uses_tcp(processes):
    log = allreduce_under(processes, "$([ $RALLYPOINT_TASK_ID != 0 ] || echo prlimit --fsize=4096)")
    assert re.search(r"\[0\] .*no shared memory: .*ulimit -f.*use TCP", log)
    assert "sharing memory" not in log
