"""Faults in a group that has formed, over TCP and over shared memory."""

import os
import re
import signal
import time

import pytest
from puppets import (
    SHORT,
    Puppet,
    announcement,
    await_wakeups,
    begin,
    common_error,
    freeze,
    kill,
    results,
    script,
    start_looping,
    together,
)

from support import COMMAND, is_alive, wait_until

MIB = 1 << 18  # In the puppet's 4-byte elements.


@pytest.mark.parametrize("victim", [0, 7])
def test_a_killed_worker_is_named_to_all_even_those_not_linked_to_it(job_on_each_transport, victim):
    job = job_on_each_transport(12)
    start_looping(job.form())
    host = job.tracker.status()["workers"][victim]["host"]
    kill(job.workers[victim])
    job.fails(job.all_but(victim), "peer_lost", rank=victim, task_id=str(victim), host=host)


def test_the_error_reaches_an_idle_worker_at_its_next_call_and_sticks(job_on_each_transport):
    job = job_on_each_transport(3)
    kill(job.form()[1])
    job.tracker.expect("peer_lost")
    for call in ("barrier", "broadcast"):
        job.fails(begin(job.all_but(1), call), "peer_lost", rank=1)


def test_a_frozen_worker_is_named_to_all(job_on_each_transport):
    job = job_on_each_transport(4, heartbeat_timeout=SHORT)
    start_looping(job.form())
    freeze(job.workers[2])
    assert "heartbeat_timeout" in job.fails(job.all_but(2), "peer_lost", rank=2)["message"]


def test_a_host_that_drops_off_the_network_is_named_to_all(job_on_each_transport, network):
    here, there = network.add_host(), network.add_host()
    job = job_on_each_transport(4, on=here, heartbeat_timeout=SHORT)
    start_looping(job.form([here, here, there, here]))
    network.unplug(there)
    job.fails(job.all_but(2), "peer_lost", rank=2, host=there.name, other_rank=None)


def test_a_worker_may_compute_for_ten_heartbeat_timeouts_while_64_mib_wait_for_it(job_on_each_transport):
    job = job_on_each_transport(2, heartbeat_timeout=SHORT)
    sender, slow = job.form()
    sender.begin("broadcast", count=64 * MIB)
    assert job.await_time_in_call(sender, 10 * SHORT)["awaited"] == [1]
    assert sender.is_busy()
    job.tracker.expect(r"wait.*rank 1\b|rank 1\b.*wait")

    slow.do("broadcast", count=64 * MIB)
    sender.result()
    job.succeeds()


def test_a_saturated_processor_is_no_failure(job_on_each_transport):
    job = job_on_each_transport(6, heartbeat_timeout=2 * SHORT)
    waiting, *busy = job.form()
    one_core = {min(os.sched_getaffinity(0))}
    for process in (job.tracker, *job.workers):
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            os.sched_setaffinity(int(thread), one_core)

    begin(busy, "compute", seconds=3 * SHORT)
    results(begin(job.workers, "allreduce"))
    job.succeeds([waiting, *busy])


@pytest.mark.parametrize("first_awake", [0, -1], ids=["tracker first", "worker first"])
def test_a_job_that_is_suspended_as_a_whole_goes_on(job_on_each_transport, new_job, first_awake):
    control = new_job(1, heartbeat_timeout=3 * SHORT)
    control.form()
    job = job_on_each_transport(3, heartbeat_timeout=SHORT)
    late, *waiting = job.form()
    job.await_blocked(begin(waiting, "barrier", timeout=2 * SHORT))
    everyone = [job.tracker, *job.workers]
    for process in (*everyone, *control.workers):
        freeze(process)
    control.tracker.expect("peer_lost")  # So the pause has outlasted both of the job's limits.

    everyone[first_awake].signal(signal.SIGCONT)
    await_wakeups(everyone[first_awake], 5)
    for process in everyone:
        process.signal(signal.SIGCONT)
    late.do("barrier")
    results(waiting)
    job.succeeds()


def test_a_worker_that_never_enters_a_call_is_named_at_the_timeout(job_on_each_transport):
    job = job_on_each_transport(4)
    together(job.form(), "loop", calls=2)
    waiting = begin(job.all_but(2), "allreduce", label="gradients", timeout=SHORT)

    message = job.fails(waiting, "timeout", rank=2)["message"]
    assert "call 3" in message and "call 2" in message and "gradients" in message
    assert job.workers[2].begin("allreduce", label="gradients").error()["message"] == message


USUAL = {"command": "allreduce", "count": 16}
DIFFERENCES = {
    "count": (USUAL, USUAL | {"count": 17}, "16", "17"),
    "type": (USUAL, USUAL | {"type": "float32"}, "int32", "float32"),
    "operator": (USUAL, USUAL | {"op": "max"}, "sum", "max"),
    "label": (USUAL | {"label": "loss"}, USUAL | {"label": "gain"}, "loss", "gain"),
    "collective": (USUAL, {"command": "allgather"}, "allreduce", "allgather"),
    "barrier": (USUAL, {"command": "barrier"}, "allreduce", "barrier"),
    "root": ({"command": "broadcast", "root": 0}, {"command": "broadcast", "root": 1}, "root 0", "root 1"),
    "zero": (USUAL, USUAL | {"count": 0}, "(16 ", "(0 "),
    "empty broadcast": ({"command": "broadcast", "count": 0}, {"command": "broadcast", "count": 1}, "(0 ", "(4 "),
    "small among large": (USUAL | {"count": 4 * MIB}, USUAL, str(4 * MIB), "(16 "),
    "large among small": (USUAL, USUAL | {"count": 4 * MIB}, "(16 ", str(4 * MIB)),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_a_call_that_differs_succeeds_nowhere_and_both_calls_are_shown(job_on_each_transport, difference):
    usual, odd, usual_text, odd_text = DIFFERENCES[difference]
    job = job_on_each_transport(5)
    for rank, worker in enumerate(job.form()):
        worker.begin(**(odd if rank == 3 else usual))
    message = job.fails(job.workers, "mismatch")["message"]
    assert usual_text in message and odd_text in message
    assert job.workers[0].error()["rank"] == 3


@pytest.mark.parametrize("shift", [0, 1], ids=["every rank is its own root", "no rank is the root"])
def test_a_broadcast_without_one_root_succeeds_nowhere(job_on_each_transport, shift):
    job = job_on_each_transport(4)
    for rank, worker in enumerate(job.form()):
        worker.begin("broadcast", root=(rank + shift) % 4)
    assert len(set(re.findall(r"root \d", job.fails(job.workers, "mismatch")["message"]))) == 2


@pytest.mark.parametrize("others_wait_first", [False, True])
def test_a_worker_that_leaves_early_is_named_to_the_others(job_on_each_transport, others_wait_first):
    job = job_on_each_transport(4)
    together(job.form(), "loop", calls=3)
    if others_wait_first:
        job.await_blocked(begin(job.all_but(1), "allreduce"))
    job.workers[1].begin("leave").reply()
    if not others_wait_first:
        begin(job.all_but(1), "allreduce")
    assert "rank 1 left after call 3" in job.fails(job.all_but(1), "mismatch", rank=1)["message"]


def test_an_abort_reaches_all_with_its_text_though_the_worker_exits_at_once(processes, job_on_each_transport):
    job = job_on_each_transport(4)
    others = [job.arrive(rank) for rank in (0, 1, 3)]
    for worker in others:
        worker.begin("loop")
    commands = script("join", {"do": "loop", "calls": 7}, {"do": "abort", "text": "shard 12 is corrupt"})
    processes.run(*commands, env=job.tracker.env | {"RALLYPOINT_TASK_ID": 2, "RALLYPOINT_TRANSPORT": job.transport})
    assert "shard 12 is corrupt" in job.fails(others, "aborted", rank=2)["message"]


def test_an_exception_inside_the_block_aborts_the_job(job_on_each_transport):
    job = job_on_each_transport(3)
    job.form()
    begin(job.all_but(1), "barrier")
    assert job.workers[1].begin("throw", text="out of range").error()["message"] == "out of range"
    assert "exception" in job.fails(job.all_but(1), "aborted", rank=1)["message"]


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"], ids=["silent", "reset"])
def test_a_broken_link_between_live_workers_is_named_by_both_ends(job_on_each_transport, network, verdict):
    hosts = [network.add_host() for _ in range(3)]
    job = job_on_each_transport(4, on=hosts[0], **({"heartbeat_timeout": SHORT} if verdict == "drop" else {}))
    start_looping(job.form([hosts[0], hosts[1], hosts[2], hosts[0]]))
    hosts[1].filter_input(f"ip saddr {hosts[2].address} ip protocol tcp {verdict}")

    error = job.fails(job.workers, "peer_lost")
    assert {error["rank"], error["other_rank"]} == {1, 2}
    assert hosts[1].name in error["message"] and hosts[2].name in error["message"]


def test_a_forked_child_does_not_hide_its_parents_death(job_on_each_transport):
    job = job_on_each_transport(3)
    child = job.form()[1].do("fork", stays=True)["pid"]
    start_looping(job.workers)
    kill(job.workers[1])
    job.fails(job.all_but(1), "peer_lost", rank=1)
    assert is_alive(child)


def test_a_forked_child_that_calls_the_communicator_and_exits_does_no_harm(job_on_each_transport):
    job = job_on_each_transport(3)
    parent = job.form()[1]
    assert parent.do("fork", stays=False)["status"] == 0
    refusal = announcement(parent, "child")
    assert refusal["code"] == "invalid_argument" and "fork" in refusal["message"]
    job.succeeds()


def test_a_job_finishes_without_its_tracker_with_one_warning(job_on_each_transport):
    job = job_on_each_transport(3)
    job.form()
    kill(job.tracker)
    for worker in job.workers:
        worker.expect("tracker")
    together(job.workers, "loop", calls=20)
    together(job.workers, "leave")
    for worker in job.workers:
        worker.close_input()
        assert worker.wait() == 0
        assert len(worker.stderr.splitlines()) == 1


def test_without_a_tracker_workers_pass_a_death_on(job_on_each_transport):
    job = job_on_each_transport(12)
    start_looping(job.form())
    kill(job.tracker)
    kill(job.workers[5])
    assert {(worker.error()["code"], worker.error()["rank"]) for worker in job.all_but(5)} == {("peer_lost", 5)}


def culprits(workers):
    return {(worker.error()["code"], worker.error()["rank"]) for worker in workers}


def test_without_a_tracker_workers_name_a_frozen_peer_and_wait_for_a_slow_one(job_on_each_transport):
    job = job_on_each_transport(5, heartbeat_timeout=SHORT)
    job.form()
    kill(job.tracker)
    job.workers[2].begin("compute", seconds=1.5 * SHORT)
    together(job.workers, "barrier")

    freeze(job.workers[2])
    assert culprits(begin(job.all_but(2), "barrier")) == {("peer_lost", 2)}


def test_a_host_that_drops_off_with_the_tracker_is_named_by_the_rest(job_on_each_transport, network):
    first, *others = (network.add_host() for _ in range(3))
    job = job_on_each_transport(4, on=first, heartbeat_timeout=SHORT)
    start_looping(job.form([first, others[0], others[1], others[1]]))
    network.unplug(first)
    assert culprits(job.all_but(0)) == {("peer_lost", 0)}


def test_without_a_tracker_an_abort_reaches_all_with_its_text(job_on_each_transport):
    job = job_on_each_transport(6)
    job.form()
    kill(job.tracker)
    waiting = begin(job.all_but(4), "barrier")
    job.workers[4].do("abort", text="shard 12 is corrupt")
    error = common_error(waiting)
    assert (error["code"], error["rank"]) == ("aborted", 4) and "shard 12 is corrupt" in error["message"]


def test_a_worker_whose_line_to_the_tracker_is_reset_comes_back(job_on_each_transport, network):
    here, there = network.add_host(), network.add_host()
    job = job_on_each_transport(3, on=here, heartbeat_timeout=6 * SHORT)
    cut_off = job.form([here, there, here], log_level="info")[1]
    here.filter_input(f"ip saddr {there.address} tcp dport {job.tracker.port} reject with tcp reset")
    there.filter_input(f"tcp sport {job.tracker.port} tcp flags & rst == 0 reject with tcp reset")
    cut_off.do("print", text="a word, to find the line reset")
    cut_off.expect("lost the tracker")
    together(job.workers, "loop", calls=5)

    for host in (here, there):
        host.nft("delete table inet faults")
    cut_off.expect("the tracker is back")
    job.succeeds()


def test_a_rank_that_is_held_up_in_a_wait_is_not_a_dead_network(job_on_each_transport):
    job = job_on_each_transport(2, heartbeat_timeout=SHORT)
    held_up, sender = job.form()
    job.await_blocked([held_up.begin("allreduce", count=8 * MIB)])
    held_up.signal(signal.SIGALRM)
    held_up.expect("held up")
    job.await_time_in_call(sender.begin("allreduce", count=8 * MIB), 3 * SHORT)
    held_up.signal(signal.SIGALRM)
    results(job.workers)
    job.succeeds()


def test_what_needs_a_tracker_waits_for_one_and_then_gives_up(job_on_each_transport, isolated):
    job = job_on_each_transport(3, on=isolated, max_restarts=1, rejoin_timeout=SHORT)
    job.form()
    kill(job.tracker, job.workers[2])
    survivors = begin(job.all_but(2), "barrier")
    assert [worker.error()["code"] for worker in survivors] == ["peer_lost"] * 2

    began = time.monotonic()
    for worker in begin(survivors, "rejoin"):
        assert worker.error()["code"] == "tracker_lost" and job.tracker.address in worker.error()["message"]
    assert time.monotonic() - began > SHORT / 2


def test_ctrl_c_ends_a_blocked_call_and_tells_the_others(job_on_each_transport):
    job = job_on_each_transport(3)
    interrupted, other, _ = job.form()
    job.await_blocked(begin([interrupted, other], "barrier"))
    interrupted.signal(signal.SIGINT)
    assert interrupted.error()["code"] == "cancelled"
    job.fails([other], "aborted", rank=0)


def test_ctrl_c_ends_a_join(new_job):
    job = new_job(2)
    worker = job.arrive(0)
    job.await_members(worker)
    worker.signal(signal.SIGINT)
    assert worker.error()["code"] == "cancelled"


def test_ctrl_c_in_a_tracker_cancels_its_workers(job_on_each_transport):
    job = job_on_each_transport(3)
    start_looping(job.form())
    job.tracker.signal(signal.SIGINT)
    assert common_error(job.workers)["code"] == "cancelled"
    assert job.tracker.wait() != 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_launcher_that_ends_leaves_no_worker_behind(processes, how):
    worker = script("join", {"do": "loop", "pause": 0.01})
    launcher = processes.start(COMMAND, "run", "-n", 3, "--grace", SHORT, "--", *worker)
    pids = [announcement(launcher, "reply 1", count)["pid"] for count in (1, 2, 3)]
    assert all(map(is_alive, pids))
    launcher.signal(how)
    assert launcher.wait() != 0
    wait_until(lambda: not any(map(is_alive, pids)), "the workers to end")


def test_misuse_is_an_error_that_leaves_the_process_fit_for_the_next_job(job_on_each_transport):
    first = job_on_each_transport(2)
    workers = first.form()
    first.succeeds()
    together(workers, "leave")
    error = common_error(begin(workers, "allreduce"))
    assert error["code"] == "invalid_argument" and "has left" in error["message"]

    second = job_on_each_transport(2)
    together(workers, "join", settings={"tracker": second.tracker.address, "token": second.tracker.token})
    second.succeeds(workers)


@pytest.mark.parametrize("transport", ["tcp", "auto"], ids=["tcp", "shm"])
def test_a_tracker_can_be_destroyed_unused_or_in_the_middle_of_a_job(processes, transport):
    owner, *workers = (Puppet(processes, env={"RALLYPOINT_TRANSPORT": transport}) for _ in range(3))
    job = {"workers": 2, "host": "127.0.0.1"}
    owner.do("start_tracker", settings=job)
    owner.do("destroy_tracker")

    together(workers, "join", settings=owner.do("start_tracker", settings=job)["settings"])
    start_looping(workers)
    owner.do("destroy_tracker")
    assert common_error(workers)["code"] == "cancelled"

    together(workers, "join", settings=owner.do("start_tracker", settings=job)["settings"])
    together(workers, "loop", calls=5)


def test_a_tracker_whose_workers_are_all_killed_ends_with_failure(job_on_each_transport):
    job = job_on_each_transport(3)
    start_looping(job.form())
    kill(*job.workers)
    assert job.tracker.wait() == 1 and "peer_lost" in job.tracker.stderr


@pytest.mark.parametrize("second_succeeds", [True, False])
def test_a_new_attempt_cancels_the_old_group_and_decides_the_job(job_on_each_transport, second_succeeds):
    job = job_on_each_transport(3, max_attempts=2)
    old = job.form()
    start_looping(old)

    new = job.form(attempt=1)
    assert common_error(old)["code"] == "cancelled"
    assert job.arrive(0, attempt=0).error()["code"] == "refused"
    kill(*old)

    if second_succeeds:
        job.succeeds()
    else:
        kill(new[1])
        job.fails(begin(job.all_but(1), "barrier"), "peer_lost", rank=1)


def test_an_attempt_that_failed_is_forgotten_when_the_next_succeeds(new_job):
    job = new_job(2, max_attempts=2)
    survivor, victim = job.form()
    kill(victim)
    assert survivor.begin("barrier").error()["code"] == "peer_lost"
    job.form(attempt=1)
    job.succeeds()
