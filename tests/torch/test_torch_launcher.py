"""`rallypoint run --torch` with PyTorch itself, on Gloo."""

import re

import pytest

from support import COMMAND

TRAIN = """
    import os, signal, sys
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    print(f"restart {restarts}: sum {total.item()} of {dist.get_world_size()}")
    assert dist.is_torchelastic_launched()
    dist.barrier()
    if sys.argv[1:] == ["--die-at", restarts] and dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()
    dist.destroy_process_group()
"""


@pytest.mark.full
def test_a_torchrun_line_works_and_a_killed_rank_is_followed_by_a_new_attempt(torch_jobs):
    launcher = [torch_jobs.python, "-m", "rallypoint", "run", "--torch", "--max-attempts", 2]
    script = torch_jobs.script(TRAIN)
    job = torch_jobs.start(*launcher, "--standalone", "--nnodes=1", "--nproc_per_node=2", script, "--die-at", 0)
    assert job.wait(120) == 0
    assert sorted(re.findall(r"restart (\d): sum 3 of 2", job.stdout)) == ["0", "0", "1", "1"]
    assert "worker 1 failed first: it was killed by SIGKILL" in job.stderr


@pytest.mark.full
def test_two_nodes(torch_jobs, network):
    hosts = [network.add_host(), network.add_host()]
    command = [COMMAND, "run", "--torch", "-n", 3, "--nodes", 2, "--tracker", f"{hosts[0].address}:29500"]
    env = {"RALLYPOINT_TOKEN": "a-token-for-this-test", "PYTHON_EXEC": torch_jobs.python, "GLOO_SOCKET_IFNAME": "eth0"}
    script = torch_jobs.script(TRAIN)
    nodes = [torch_jobs.start(*command, "--node-rank", i, script, env=env, on=host) for i, host in enumerate(hosts)]
    assert [node.wait(120) for node in nodes] == [0, 0]
    assert [node.stdout.count("sum 6 of 3") for node in nodes] == [2, 1]


@pytest.mark.full
def test_a_second_program_follows_while_rank_0_is_still_in_the_first(torch_jobs, tmp_path):
    script = torch_jobs.script("""
        import os, sys, time
        import torch.distributed as dist

        dist.init_process_group("gloo")
        store = dist.distributed_c10d._get_default_store()
        dist.barrier()
        dist.destroy_process_group()
        print(sys.argv[1], "has run")
        if (sys.argv[1], os.environ["RANK"]) == ("first", "0"):
            while isinstance(store, dist.PrefixStore):
                store = store.underlying_store
            while store.add("rallypoint/programs/1", 0) < 2:
                time.sleep(0.05)
    """)
    both = ["sh", "-c", '"$@" first && "$@" second', "-", torch_jobs.python, script]
    job = torch_jobs.start(COMMAND, "run", "--torch", "-n", 2, *both)
    assert job.wait(120) == 0
    assert job.stdout.count("second has run") == 2
