"""Where `run` puts itself on each kind of cluster. Schedulers are imitated by the variables that they set."""

import os

import pytest
from launching import TOKEN, WORKER, results, whole_group

from support import COMMAND, built

STEP = {"SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_NUM_TASKS": 2, "SLURM_JOB_ID": 7, "SLURM_STEP_NODELIST": "first,second"}


@pytest.fixture
def run_on_two_nodes(processes, network, tmp_path):
    """Starts `run -n 4` with `variables(node)` on two hosts. The `names` are those of the host `tracker_on`."""
    hosts = [network.add_host(), network.add_host()]

    def run(variables, names, *flags, tracker_on=0, more_names=""):
        (tmp_path / "hosts").write_text(f"{hosts[tracker_on].address} {names}\n{more_names}")
        launchers = []
        for node, host in enumerate(hosts):
            host.replace_file("/etc/hosts", tmp_path / "hosts")
            env = {"RALLYPOINT_TOKEN": TOKEN} | variables(node)
            launchers.append(processes.start(COMMAND, "run", "-n", 4, *flags, WORKER, env=env, on=host))
        assert [launcher.wait() for launcher in launchers] == [0, 0]
        assert results(launchers[tracker_on]) == whole_group(4)[:2]
        assert results(launchers[1 - tracker_on]) == whole_group(4)[2:]
        return launchers

    run.hosts = hosts
    return run


def step(node):
    return STEP | {"SLURM_NODEID": node}


def test_ipv4_reaches_node_zero_where_ipv6_sockets_are_for_ipv6_only(run_on_two_nodes):
    run_on_two_nodes.hosts[0].shell("echo 1 > /proc/sys/net/ipv6/bindv6only")
    run_on_two_nodes(step, "first")


def test_a_kernel_without_ipv6(run_on_two_nodes):
    kernel = {"LD_PRELOAD": built("tests/support/libno_ipv6.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    run_on_two_nodes(lambda node: step(node) | kernel, "first")


def test_kubeflow_trainers_torch_runtime(run_on_two_nodes):
    def pod(node):
        job = {"PET_NNODES": 2, "PET_MASTER_ADDR": "t-node-0-0.t", "PET_MASTER_PORT": 29500}
        return job | {"HOSTNAME": f"t-node-0-{node}", "JOB_COMPLETION_INDEX": node, "PET_NODE_RANK": node}

    run_on_two_nodes(pod, "t-node-0-0.t")


@pytest.mark.parametrize(("pods", "flags"), [("2", []), ("1:2", ["--nodes", 2])], ids=["fixed", "elastic"])
def test_a_pytorch_job_with_two_processes_in_each_pod(run_on_two_nodes, pods, flags):
    job = {"MASTER_ADDR": "t-master-0", "MASTER_PORT": 23456, "WORLD_SIZE": 4, "PET_NNODES": pods}
    run_on_two_nodes(lambda node: job | {"RANK": node, "PET_NODE_RANK": node}, "t-master-0", *flags)


def test_a_job_set_has_a_subdomain_of_its_own(run_on_two_nodes):
    run_on_two_nodes(
        lambda node: {"HOSTNAME": f"t-node-0-{node}", "JOB_COMPLETION_INDEX": node},
        "t-node-0-0.t.default.svc.cluster.local t-node-0-0 t-node-0-0.t",
        "--nodes=2",
        more_names="10.77.0.2 t-node-0-1.t.default.svc.cluster.local t-node-0-1\n",
    )


@pytest.mark.parametrize(
    ("nodes", "names"),
    [("cpu1,gpu1", ["gpu1", "cpu1"]), ("r[1]n[09-10]-ib", ["r1n10-ib", "r1n09-ib"]), ("n[3,11]", ["n11", "n3"])],
)
def test_a_heterogeneous_step_numbers_its_nodes_in_another_order_than_it_lists_them(run_on_two_nodes, nodes, names):
    listed = {"SLURM_STEP_NODELIST": nodes}
    run_on_two_nodes(lambda node: step(node) | listed | {"SLURMD_NODENAME": names[node]}, names[1], tracker_on=1)


def test_a_node_name_that_only_slurm_knows(run_on_two_nodes, tmp_path):
    scontrol = tmp_path / "scontrol"
    answer = "NodeName=first Arch=x86_64\n   NodeAddr=real-host NodeHostName=other Version=22.05.8"
    scontrol.write_text(f'#!/bin/sh\n[ "$*" = "show node first" ] && echo "{answer}"\n')
    scontrol.chmod(0o755)
    run_on_two_nodes(lambda node: step(node) | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, "real-host")


def test_a_step_beats_what_its_batch_script_exported_for_pytorch(run_on_two_nodes):
    run_on_two_nodes(lambda node: step(node) | {"MASTER_ADDR": "first", "WORLD_SIZE": 2, "RANK": 0}, "first")


def test_the_variables_of_kubernetes_services_are_not_settings(run_on_two_nodes):
    services = ["MASTER", "DMLC_WORKER", "DMLC_TRACKER", "RALLYPOINT", "RALLYPOINT_STATUS"]
    links = {f"{name}_PORT": "tcp://10.77.0.9:80" for name in services}
    run_on_two_nodes(lambda node: links | {"MASTER_ADDR": "master", "WORLD_SIZE": 2, "RANK": node}, "master")


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ("--nodes 4", {}, "--nodes is 4, but SLURM_STEP_NUM_NODES is 2"),
        ("--node-rank 0", {}, "--node-rank is 0, but SLURM_NODEID is 1"),
        ("--node-rank 1", {"SLURMD_NODENAME": "first"}, "--node-rank is 1, but the place of SLURMD_NODENAME"),
        ("", {"SLURM_NODEID": 2}, "SLURM_NODEID is 2, but with SLURM_STEP_NUM_NODES 2"),
        ("", {"SLURM_STEP_NODELIST": "n[a-b]"}, 'has "b" where a number should be'),
    ],
)
def test_a_job_that_cannot_form_is_refused(processes, isolated, flags, variables, message):
    command = [COMMAND, "run", "-n", 4, *flags.split(), "true"]
    assert message in processes.run(*command, env=step(1) | variables, on=isolated, status=2).stderr


def test_flags_that_say_it_all_beat_the_scheduler_and_say_so(processes, isolated):
    flags = ["-n", 2, "--nodes", 2, "--tracker", "127.0.0.1:7000"]
    env = step(0) | {"SLURM_STEP_NUM_NODES": 3, "SLURM_STEP_NUM_TASKS": 3, "RALLYPOINT_TOKEN": TOKEN}
    first, second = (
        processes.start(COMMAND, "run", *flags, "--node-rank", node, WORKER, env=env, on=isolated) for node in (0, 1)
    )
    assert [first.wait(), second.wait()] == [0, 0]
    assert "--nodes is 2, but SLURM_STEP_NUM_NODES is 3; going by --nodes" in first.stderr
    assert "--node-rank is" not in first.stderr
    assert "--node-rank is 1, but SLURM_NODEID is 0; going by --node-rank" in second.stderr
    assert "--tracker gives the loopback address 127.0.0.1:7000, but --nodes is 2" in second.stderr


def test_a_schedulers_loopback_address_is_named_with_its_variable(processes, isolated):
    env = {"MASTER_ADDR": "localhost", "WORLD_SIZE": 2, "RANK": 1, "RALLYPOINT_TOKEN": TOKEN}
    node = processes.start(COMMAND, "run", "-n", 2, WORKER, env=env, on=isolated)
    node.expect("MASTER_ADDR gives the loopback address localhost:29500, but WORLD_SIZE is 2")
