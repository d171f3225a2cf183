"""`rallypoint run --nodes`, with a network namespace for each node."""

import signal

import pytest
from launching import TOKEN, WORKER, results, then_work, whole_group

from support import COMMAND


@pytest.fixture
def nodes(network):
    return [network.add_host(), network.add_host()]


@pytest.fixture
def launch(processes, nodes):
    def start(node, *words, token=TOKEN):
        place = ["--nodes", 2, "--node-rank", node, "--tracker", f"{nodes[0].address}:7000"]
        return processes.start(COMMAND, "run", *place, *words, env={"RALLYPOINT_TOKEN": token}, on=nodes[node])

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
    assert "token" in wrong_token.stderr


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
