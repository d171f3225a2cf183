"""`rallypoint run --nodes`, with a network namespace for each node."""

import os
import signal
import sys
from pathlib import Path

import pytest
from launching import TOKEN, WORKER, results, then_work, whole_group

from support import COMMAND


@pytest.fixture
def nodes(network):
    return [network.add_host(), network.add_host()]


@pytest.fixture
def launch(processes, nodes):
    def start(node, *words, token=TOKEN, env=None):
        place = ["--nodes", 2, "--node-rank", node, "--tracker", f"{nodes[0].address}:7000"]
        return processes.start(
            COMMAND, "run", *place, *words, env={"RALLYPOINT_TOKEN": token, **(env or {})}, on=nodes[node]
        )

    return start


def test_nodes_share_the_workers_out_whichever_starts_first(launch):
    command = then_work("echo local $RALLYPOINT_LOCAL_RANK")
    second, first = launch(1, "-n", 5, *command), launch(0, "-n", 5, *command)
    assert [first.wait(), second.wait()] == [0, 0]
    assert results(first) == whole_group(5)[:3]
    assert results(second) == whole_group(5)[3:]
    assert "[4] local 1" in second.stdout


def test_ipv6_and_a_token_file(processes, network, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n")
    hosts = [network.add_host(ipv6=True) for _ in range(2)]
    common = [COMMAND, "run", "-n", 2, "--nodes", 2, "--tracker", "[fd77::1]:7000", "--token-file", tmp_path / "token"]
    launchers = [processes.start(*common, "--node-rank", i, WORKER, on=host) for i, host in enumerate(hosts)]
    assert [launcher.wait() for launcher in launchers] == [0, 0]
    assert results(*launchers) == whole_group(2)


def slurm(node):
    step = {"SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NODELIST": "gpu[07-08]-ib,cpu1"}
    return ["-n", 4], step | {"SLURM_JOB_ID": 81234, "SLURM_NODEID": node, "SLURM_PROCID": node}


def indexed_job(node):
    return ["-n", 4, "--nodes", 2], {"JOB_COMPLETION_INDEX": node, "HOSTNAME": f"train-{node}"}


def kubeflow_job(node):
    return ["-n", 4], {"MASTER_ADDR": "gpu07-ib", "MASTER_PORT": 9999, "WORLD_SIZE": 2, "RANK": node}


def kubeflow_trainer(node):
    tracker = {"DMLC_TRACKER_URI": "gpu07-ib", "DMLC_TRACKER_PORT": 29500}
    return ["--nodes", 2], tracker | {"DMLC_NUM_WORKER": 4, "DMLC_TASK_ID": node}


@pytest.mark.parametrize("scheduler", [slurm, indexed_job, kubeflow_job, kubeflow_trainer])
@pytest.mark.parametrize("at_home", ["10.77.0.1", "127.0.1.1"])
def test_defaults_come_from_the_scheduler(processes, nodes, tmp_path, scheduler, at_home):
    launchers = []
    for i, node in enumerate(nodes):
        hosts = tmp_path / f"hosts{i}"
        hosts.write_text(f"{nodes[0].address if i else at_home} gpu07-ib train-0.train\n")
        node.replace_file("/etc/hosts", hosts)
        flags, env = scheduler(i)
        launchers.append(
            processes.start(COMMAND, "run", *flags, WORKER, env=env | {"RALLYPOINT_TOKEN": TOKEN}, on=node)
        )
    assert [launcher.wait() for launcher in launchers] == [0, 0]
    assert results(*launchers) == whole_group(4)


def test_a_node_of_another_job_is_told_what_differs(launch):
    launch(0, "-n", 2, WORKER)
    wrong_size, wrong_token = launch(1, "-n", 4, WORKER), launch(1, "-n", 2, WORKER, token=TOKEN.upper())
    assert wrong_size.wait() == 2
    assert "4 here and 2 on node 0" in wrong_size.stderr
    assert wrong_token.wait() == 1
    assert "has another token than this node" in wrong_token.stderr


def test_a_node_left_over_from_an_earlier_job_stays_out(launch):
    first = launch(0, "-n", 2, WORKER, env={"SLURM_JOB_ID": 8})
    leftover = launch(1, "-n", 2, WORKER, env={"SLURM_JOB_ID": 7})
    assert leftover.wait() == 1
    assert 'belongs to the job "slurm-7", but node 0 runs "slurm-8"' in leftover.stderr
    second = launch(1, "-n", 2, "--job-name", "slurm-8", WORKER, env={"SLURM_JOB_ID": 9})
    assert [first.wait(), second.wait()] == [0, 0]
    assert results(first, second) == whole_group(2)


def test_a_later_pod_does_not_run_a_job_of_its_own_unasked(processes):
    pod = {"JOB_COMPLETION_INDEX": 3}
    assert "--nodes 1" in processes.run(COMMAND, "run", "-n", 2, WORKER, env=pod, status=2).stderr
    assert results(processes.run(COMMAND, "run", "-n", 2, "--nodes", 1, WORKER, env=pod)) == whole_group(2)


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("recovery", [[], ["--max-restarts", 1]], ids=["plain", "recovery"])
def test_a_failure_after_finish_fails_every_node(launch, tmp_path, culprit, recovery):
    script = (
        f'"$0"; [ $RALLYPOINT_TASK_ID = {culprit} ] || exec echo done; until [ -e "$1" ]; do sleep 0.01; done; exit 9'
    )
    launchers = [launch(node, "-n", 2, *recovery, "sh", "-c", script, WORKER, tmp_path / "go") for node in (0, 1)]
    launchers[1 - culprit].expect("done")
    (tmp_path / "go").touch()
    assert [launcher.wait() for launcher in launchers] == [9 if node == culprit else 1 for node in (0, 1)]
    assert all(f"the job failed: rank {culprit} " in launcher.stderr for launcher in launchers)


@pytest.mark.parametrize("recovery", [[], ["--max-restarts", 3, "--rejoin-timeout", 0.2]], ids=["plain", "recovery"])
def test_a_node_that_is_started_twice_is_refused_alone(launch, tmp_path, recovery):
    words = ["-n", 2, *recovery, "sh", "-c", 'echo started; exec "$0" wait 1 "$1"', WORKER, tmp_path / "gate"]
    first, second = launch(0, *words), launch(1, *words)
    second.expect("waiting")
    twin = launch(1, *words)
    assert twin.wait() == 3
    assert "belongs to a live worker" in twin.stdout
    assert twin.stdout.count("started") == 1
    (tmp_path / "gate").unlink()
    assert [first.wait(), second.wait()] == [0, 0]
    assert first.stdout.count("in generation 0") == 1


def test_a_node_that_wakes_after_its_replacement_does_no_harm(launch, tmp_path):
    def node(rank, gate):
        worker = ["sh", "-c", 'echo pid $$; exec "$0" wait 1 "$1"', WORKER, tmp_path / gate]
        return launch(rank, "-n", 2, "--max-restarts", 3, "--heartbeat-timeout", 3, *worker)

    first, stale = node(0, "unused"), node(1, "old")
    stale.expect("waiting")
    frozen = [stale.pid, int(stale.expect(r"pid (\d+)")[1])]
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    live = node(1, "new")
    live.expect("waiting")
    (tmp_path / "old").unlink()
    for pid in reversed(frozen):
        os.kill(pid, signal.SIGCONT)
    assert stale.wait() != 0
    assert "restarting" not in stale.stderr
    (tmp_path / "new").unlink()
    assert [first.wait(), live.wait()] == [0, 0]
    assert results(first, live) == whole_group(2)


@pytest.mark.parametrize("script", ["echo ready; exec sleep 600", '"$0"; echo ready; exec sleep $((600 - 600 * $1))'])
def test_a_node_does_not_outlast_node_zero_or_succeed_without_it(launch, network, nodes, script):
    words = ["-n", 2, "--heartbeat-timeout", 2, "--grace", 0.1, "sh", "-c", script, WORKER]
    _first, second = launch(0, *words, 0), launch(1, *words, 1)
    second.expect("ready")
    network.unplug(nodes[0])
    assert second.wait() == 1
    assert "node 0 has given no verdict: lost the tracker at 10.77.0.1:7000" in second.stderr


def test_waiting_for_node_zero_has_a_limit_and_can_be_interrupted(launch):
    patient, hasty = launch(1, "-n", 2, WORKER), launch(1, "-n", 2, "--join-timeout", 0.2, WORKER)
    assert hasty.wait() == 1
    assert "10.77.0.1:7000" in hasty.stderr
    patient.expect("waiting for node 0")
    patient.signal(signal.SIGINT)
    assert patient.wait() == 130


def test_an_early_exit_on_another_node_ends_the_job(launch):
    first, second = launch(0, "-n", 2, WORKER), launch(1, "-n", 2, "sh", "-c", "exit 9")
    assert second.wait() == 9
    assert first.wait() == 1
    assert "exited with status 9" in first.stderr


def test_a_failure_ends_a_busy_worker_on_another_node(launch):
    command = ["--grace", 0.2, "sh", "-c", "echo ready; exec sleep 600"]
    first, second = launch(0, "-n", 2, *command), launch(1, "-n", 2, *command)
    second.expect("ready")
    first.signal(signal.SIGTERM)
    assert [first.wait(), second.wait()] == [143, 1]


@pytest.mark.parametrize("action", ["die", "freeze"])
def test_a_worker_on_another_node_is_replaced(launch, tmp_path, action):
    words = ["-n", 4, "--max-restarts", 1, "--heartbeat-timeout", 3, WORKER, action, 3, tmp_path / "marker"]
    launchers = [launch(node, *words) for node in (0, 1)]
    assert [launcher.wait() for launcher in launchers] == [0, 0]
    assert results(*launchers) == whole_group(4)
    assert "restarting" in launchers[1].stderr


def test_a_node_that_its_scheduler_ends_and_starts_again_is_waited_for(launch, tmp_path):
    words = ["-n", 4, "--max-restarts", 2, WORKER, "hang", 3, tmp_path / "marker"]
    first, evicted = launch(0, *words), launch(1, *words)
    evicted.expect("hanging")
    evicted.signal(signal.SIGTERM)
    assert evicted.wait() == 143
    second = launch(1, *words)
    assert [first.wait(), second.wait()] == [0, 0]
    assert results(first, second) == whole_group(4)


def test_the_group_shrinks_past_a_worker_on_another_node(launch):
    launchers = [launch(node, "-n", 4, "--min-workers", 3, WORKER, "die", 3) for node in (0, 1)]
    assert [launcher.wait() for launcher in launchers] == [0, 0]
    assert results(*launchers) == whole_group(3)


@pytest.mark.parametrize("source", ["token", "<(cat token)"], ids=["file", "pipe"])
def test_the_token_reaches_workers_that_cannot_read_its_source(processes, nodes, tmp_path, source):
    (tmp_path / "token").write_text(TOKEN)
    script = f'exec "$0" run -n 4 --nodes 2 --tracker {nodes[0].address}:7000 --token-file {source} --node-rank "$@"'
    launchers = [
        processes.start("bash", "-c", script, COMMAND, rank, *then_work("cd /"), on=node, cwd=tmp_path)
        for rank, node in enumerate(nodes)
    ]
    assert [launcher.wait() for launcher in launchers] == [0, 0]


def test_xgboosts_workers_get_node_zero_by_number_once_its_name_resolves(processes, nodes, tmp_path):
    (tmp_path / "hosts").touch()
    common = [COMMAND, "run", "-n", 2, "--nodes", 2, "--tracker", "late.test:7000", "--protocol", "xgboost"]
    worker = ["sh", "-c", "echo dial $DMLC_TRACKER_URI; exec sleep 600"]
    launchers = []
    for rank, node in enumerate(nodes):
        node.replace_file("/etc/hosts", tmp_path / "hosts")
        launchers.append(processes.start(*common, "--node-rank", rank, *worker, on=node))
    for launcher in launchers:
        launcher.expect("waiting for node 0 at late.test:7000")
        assert launcher.stdout == ""
    (tmp_path / "hosts").write_text(f"{nodes[0].address} late.test\n")
    for launcher in launchers:
        launcher.expect(f"dial {nodes[0].address}$")


@pytest.mark.ci
def test_a_slow_name_server_keeps_no_node_out(processes, isolated, tmp_path):
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    isolated.replace_file("/etc/resolv.conf", tmp_path / "resolv.conf")
    processes.start(sys.executable, Path(__file__).with_name("slow_name_server.py"), on=isolated).expect("ready")
    common = [COMMAND, "run", "-n", 2, "--nodes", 2, "--tracker", "slow.test:7000", "--node-rank"]
    env = {"RALLYPOINT_TOKEN": TOKEN}
    launchers = [processes.start(*common, rank, WORKER, env=env, on=isolated) for rank in range(2)]
    assert [launcher.wait() for launcher in launchers] == [0, 0]


def test_a_port_that_the_other_nodes_do_not_dial_is_pointed_out(launch):
    launch(0, "-n", 2, "--port", 7001, WORKER).expect(r"--port is 7001, but the other nodes dial \S+:7000")
