"""How a job under `rallypoint run --torch` ends. Its workers may join any number of times, and none needs PyTorch."""

import os
import re
import signal

import pytest
from launching import TOKEN, WORKER, results, whole_group

from support import COMMAND, is_alive, wait_until

TORCH = [COMMAND, "run", "--torch"]


def shell(script):
    """In the script, "$0" is a worker that joins and leaves, and `await FILE` waits for that file."""
    return ["sh", "-c", f'await() {{ until [ -e "$1" ]; do sleep 0.01; done; }}\n{script}', WORKER]


@pytest.fixture
def start(processes, tmp_path):
    return lambda *words, **options: processes.start(*TORCH, *words, cwd=tmp_path, **options)


@pytest.fixture
def start_node(start, network):
    hosts = [network.add_host(), network.add_host()]

    def start_one(node, *words):
        place = ["--nodes", 2, "--node-rank", node, "--tracker", f"{hosts[0].address}:7000"]
        return start(*place, *words, env={"RALLYPOINT_TOKEN": TOKEN}, on=hosts[node])

    return start_one


def last_line(job):
    return job.stderr.splitlines()[-1]


def test_a_job_that_never_joins_outlasts_the_join_timeout(start):
    until_overdue = f"""until {COMMAND} status --json | grep -q '"uptime":[1-9]'; do sleep 0.05; done"""
    job = start("-n", 2, "--join-timeout", 0.5, *shell(until_overdue))
    assert (job.wait(), job.stderr) == (0, "")


def test_workers_join_again_and_again(start):
    job = start("-n", 3, *shell('"$0" && "$0" && "$0"'))
    assert (job.wait(), job.stderr) == (0, "")
    assert results(job) == sorted(3 * whole_group(3))


@pytest.mark.parametrize("first", [":", '"$0"'], ids=["never joined", "joined"])
@pytest.mark.parametrize("status", [0, 4])
def test_one_rank_finishes_long_before_the_other(start, tmp_path, first, status):
    job = start("-n", 2, *shell(f'{first}; echo "rank $RANK is $$"; [ $RANK = 0 ] || {{ await gate; exit {status}; }}'))
    early = job.expect(r"rank 0 is (\d+)")[1]
    wait_until(lambda: not os.path.exists(f"/proc/{early}"))
    (tmp_path / "gate").touch()
    assert job.wait() == status
    assert ("worker 1 failed first: it exited with status 4" in job.stderr) == (status != 0)


@pytest.mark.parametrize("first", [":", '"$0"'], ids=["never joined", "joined"])
def test_a_failure_ends_the_others_and_the_last_lines_name_it(start, first):
    script = f"""{first}
        [ $RANK = 1 ] && {{ await ready0; await ready2; echo no such file >&2; exit 3; }}
        trap 'echo connection reset >&2; exit 1' TERM; touch ready$RANK; await never"""
    job = start("-n", 3, *shell(script))
    assert job.wait() == 3
    assert "the last lines of worker 1:\n    no such file\n" in job.stderr
    assert last_line(job).endswith("worker 1 failed first: it exited with status 3")


def test_of_exits_that_the_launcher_sees_together_the_earliest_is_the_cause(start, tmp_path):
    job = start("-n", 3, *shell('echo "rank $RANK is $$"; await reset; exit 1'))
    pids = [int(job.expect(rf"rank {rank} is (\d+)")[1]) for rank in range(3)]
    job.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)
    os.kill(pids[1], signal.SIGKILL)
    wait_until(lambda: not is_alive(pids[1]))
    (tmp_path / "reset").touch()
    wait_until(lambda: not any(map(is_alive, pids)))
    job.signal(signal.SIGCONT)
    assert job.wait() == 137
    assert last_line(job).endswith("worker 1 failed first: it was killed by SIGKILL")


def test_a_death_in_a_later_round_is_the_cause(start):
    job = start("-n", 3, *shell('"$0" && exec "$0" die 2'))
    assert job.wait() == 137
    assert last_line(job).endswith("worker 2 failed first: it was killed by SIGKILL")


def test_a_rank_that_exits_while_the_others_wait_for_it_to_join_fails_the_job(start):
    job = start("-n", 2, *shell('"$0"; [ $RANK = 1 ] || "$0"'))
    assert job.wait() != 0
    assert re.search(r"the job failed: .*\b1\b.* exited with status 0", job.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("first", [":", '"$0"'], ids=["never joined", "has left"])
def test_a_signal_ends_workers_that_are_not_joined_and_all_attempts(start, first, number):
    job = start(
        "-n", 2, "--max-attempts", 2, "--grace", 600, *shell(f'{first}; sh -c "echo busy; exec sleep 600"; echo next')
    )
    job.expect("busy", count=2)
    job.signal(number)
    assert job.wait() == 128 + number
    assert last_line(job).endswith(f"ended by {number.name}")
    assert (job.stdout.count("busy"), job.stdout.count("next")) == (2, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_process_of_the_present_round(start, number):
    job = start("-n", 2, *shell('"$0" && "$0" save; exit'))
    job.expect("helper", count=2)
    job.signal(number)
    assert job.wait() == 0
    assert job.stdout.count("saved, and the helper lives") == 2


def test_workers_that_never_joined_and_exit_cleanly_on_a_signal_have_succeeded(start):
    job = start("-n", 2, *shell("trap 'exit 0' TERM; echo busy; await never"))
    job.expect("busy", count=2)
    job.signal(signal.SIGTERM)
    assert job.wait() == 0


COUNT_AND_FAIL_ONCE = """
    echo "restart $TORCHELASTIC_RESTART_COUNT of $TORCHELASTIC_MAX_RESTARTS"
    "$0"
    [ $RANK,$TORCHELASTIC_RESTART_COUNT != 1,0 ]"""


def test_attempts_are_torchruns_restarts(start):
    job = start("-n", 2, "--max-attempts", 3, *shell(COUNT_AND_FAIL_ONCE))
    assert job.wait() == 0
    assert sorted(re.findall(r"restart (\d) of 2", job.stdout)) == ["0", "0", "1", "1"]


@pytest.mark.parametrize("first", [":", 'WITHOUT_RECOVERY=1 "$0"'], ids=["never joined", "has left"])
def test_max_restarts_starts_no_rank_alone_and_names_the_flag_that_was_meant(start, first):
    job = start("-n", 2, "--max-restarts", 3, *shell(f"echo started; {first}; [ $RANK = 1 ] && exit 5; await never"))
    assert job.wait() == 5
    assert job.stdout.count("[1] started") == 1
    assert "as torchrun's --max-restarts 3 does, use --max-attempts 4" in job.stderr.splitlines()[0]
    assert "use --max-attempts" in job.stderr.split("SIGTERM")[-1]


@pytest.mark.parametrize("early", [0, 1])
@pytest.mark.parametrize("status", [0, 4])
def test_a_node_that_has_finished_waits_for_the_verdict(start_node, tmp_path, early, status):
    command = shell(f'echo "pid $$"; [ $RANK = {early} ] || {{ await gate; exit {status}; }}')
    nodes = [start_node(node, "-n", 2, *command) for node in (0, 1)]
    pid = nodes[early].expect(r"pid (\d+)")[1]
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    (tmp_path / "gate").touch()
    assert [nodes[early].wait(), nodes[1 - early].wait()] == [min(status, 1), status]
    assert ("exited with status 4" in nodes[early].stderr) == (status != 0)


def test_every_node_starts_again(start_node):
    nodes = [start_node(node, "-n", 2, "--max-attempts", 3, *shell(COUNT_AND_FAIL_ONCE)) for node in (0, 1)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert [re.findall(r"restart (\d) of 2", node.stdout) for node in nodes] == [["0", "1"]] * 2


def test_a_node_that_never_comes_fails_a_job_that_never_joins(start_node):
    node = start_node(0, "-n", 2, "--join-timeout", 0.5, "true")
    assert node.wait() == 1
    assert "join_timeout" in node.stderr


@pytest.mark.parametrize("lost", [0, 1])
def test_a_node_that_is_lost_fails_a_job_that_never_joins(start_node, lost):
    nodes = [start_node(node, "-n", 2, "--heartbeat-timeout", 2, *shell("echo busy; await never")) for node in (0, 1)]
    for node in nodes:
        node.expect("busy")
    nodes[lost].signal(signal.SIGKILL)
    assert nodes[1 - lost].wait() == 1
    assert "lost" in nodes[1 - lost].stderr
