"""`rallypoint run --max-attempts`."""

import re
import signal

import pytest
from launching import TOKEN, WORKER, results, then_work, whole_group

from support import COMMAND, is_alive

RUN = [COMMAND, "run"]


@pytest.fixture
def launch(processes, isolated, tmp_path):
    def start(node, *words):
        place = ["--nodes", 2, "--node-rank", node, "--tracker", "127.0.0.1:7000"]
        return processes.start(*RUN, *place, *words, env={"RALLYPOINT_TOKEN": TOKEN}, on=isolated, cwd=tmp_path)

    return start


def starts(*launchers):
    return sorted(re.findall(r"\[(\d)\] attempt (\d)", "".join(launcher.stdout for launcher in launchers)))


def working(action, *words):
    return ["sh", "-c", 'echo attempt $RALLYPOINT_ATTEMPT; exec "$@"', "-", WORKER, action, *words]


@pytest.mark.parametrize("action", ["die", "abort", "late-abort"])
def test_all_workers_start_again_after_any_failure(processes, action):
    script = f'echo attempt $RALLYPOINT_ATTEMPT; [ $RALLYPOINT_ATTEMPT = 0 ] && exec "$0" {action} 1; exec "$0"'
    job = processes.run(*RUN, "-n", 2, "--max-attempts", 3, "sh", "-c", script, WORKER)
    assert starts(job) == [(task, attempt) for task in "01" for attempt in "01"]
    assert "starting all workers again (attempt 2 of 3)" in job.stderr


def test_the_last_attempt_gives_the_status_and_nothing_of_the_earlier_ones_is_left(processes):
    script = "echo attempt $RALLYPOINT_ATTEMPT; sleep 600 & echo pid $!; exit $((RALLYPOINT_ATTEMPT * 3))"
    job = processes.run(*RUN, "-n", 1, "--max-attempts", 3, "sh", "-c", script, status=6)
    assert starts(job) == [("0", "0"), ("0", "1"), ("0", "2")]
    assert not any(is_alive(int(pid)) for pid in re.findall(r"pid (\d+)", job.stdout))


def test_a_signal_is_not_followed_by_another_attempt(processes):
    job = processes.start(*RUN, "-n", 2, "--max-attempts", 3, *working("hang", 0))
    job.expect("hanging")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert starts(job) == [("0", "0"), ("1", "0")]


def test_a_token_from_a_pipe_serves_every_attempt(processes, tmp_path):
    script = f'exec "$0" run -n 2 --max-attempts 2 --token-file <(echo {TOKEN}) "$@"'
    job = processes.run("bash", "-c", script, COMMAND, WORKER, "die", 1, tmp_path / "marker")
    assert results(job) == whole_group(2)


@pytest.mark.parametrize("culprit", [0, 3])
def test_every_node_starts_again(launch, culprit):
    nodes = [launch(node, "-n", 4, "--max-attempts", 2, *working("abort", culprit, "marker")) for node in (0, 1)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert starts(*nodes) == [(task, attempt) for task in "0123" for attempt in "01"]
    assert results(*nodes) == whole_group(4)


def test_every_node_gives_up_after_the_last_attempt(launch):
    nodes = [launch(node, "-n", 2, "--max-attempts", 2, *working("exit", 1)) for node in (0, 1)]
    assert [node.wait() for node in nodes] == [1, 7]
    assert len(starts(*nodes)) == 4


def test_a_worker_left_over_from_an_earlier_attempt_is_refused(launch):
    script = """
        await() { until [ -e $1 ]; do sleep 0.01; done; }
        case $RALLYPOINT_TASK_ID,$RALLYPOINT_ATTEMPT in
            0,0) await late; exit 5;;
            0,1) touch next;;
            1,0) trap '' TERM; touch late; await next;;
        esac"""
    nodes = [launch(node, "-n", 2, "--max-attempts", 2, *then_work(script)) for node in (0, 1)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert "the worker is of attempt 0, but the job is in attempt 1" in nodes[1].stdout
    assert results(*nodes) == whole_group(2)


def test_a_node_that_was_replaced_joins_the_attempt_that_node_zero_is_in(launch):
    words = ["-n", 2, "--max-attempts", 2, *working("hang", 1, "marker")]
    first, evicted = launch(0, *words), launch(1, *words)
    evicted.expect("hanging")
    evicted.signal(signal.SIGTERM)
    assert evicted.wait() == 143
    second = launch(1, *words)
    assert [first.wait(), second.wait()] == [0, 0]
    assert starts(second) == [("1", "1")]


@pytest.mark.parametrize("restarts", [1, 5])
@pytest.mark.parametrize("action", ["die", "abort"])
def test_max_restarts_names_the_flag_for_a_program_that_does_not_recover(processes, action, restarts):
    command = [*RUN, "-n", 2, "--max-restarts", restarts, WORKER, action, 1]
    assert "use --max-attempts" in processes.run(*command, env={"WITHOUT_RECOVERY": 1}, status=None).stderr


def test_a_program_that_has_recovered_gets_no_such_advice(processes):
    assert "--max-attempts" not in processes.run(*RUN, "-n", 2, "--max-restarts", 1, WORKER, "exit", 1, status=7).stderr


def test_a_program_that_cannot_be_started_is_tried_once(processes):
    job = processes.run(*RUN, "-n", 2, "--max-attempts", 3, "pyhton", status=127)
    assert "could not be started" in job.stderr and "again" not in job.stderr
