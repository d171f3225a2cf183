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


@pytest.mark.parametrize(
    ("task", "wrapper", "reason"),
    [
        (2, "unshare -rpf --mount-proc", "/proc/"),
        (0, "prlimit --fsize=4096", "ulimit -f"),
    ],
    ids=["another PID namespace", "a limit on files"],
)
def test_if_one_rank_cannot_share_the_whole_host_uses_tcp(processes, task, wrapper, reason):
    choose = f'[ $RALLYPOINT_TASK_ID != {task} ] || set -- {wrapper} "$@"; exec "$@"'
    commands = script("join", {"do": "allreduce", "count": COUNT}, "leave")
    job = processes.run(COMMAND, "run", "-n", 3, "--", "sh", "-c", choose, "-", *commands)
    assert re.search(rf"\[{task}\] .*no shared memory: .*{reason}.*use TCP", job.stderr)
    assert '"error"' not in job.stdout
