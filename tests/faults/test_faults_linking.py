"""Faults in the links that subgroups and messages make in the middle of a job."""

import contextlib
import os
import re
import resource
import signal

import pytest
from groups import MIB, exchange, make_group
from puppets import SHORT, begin, common_error, freeze, kill, results, together
from strangers import JUNK, connections_between, listening_port, send_and_hang_up, silent_connections

from support import wait_until

FIRST_USES = ["group", "message"]


def first_use(job, kind, one, other):
    """Begins a call for which these two ranks need a new link."""
    if kind == "message":
        return exchange(job, one, other, count=MIB)
    return begin(make_group(job, "pair", [one, other], used=False), "allreduce", group="pair")


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("kind", FIRST_USES)
def test_a_death_at_every_step_of_a_first_link_is_named_to_all(job_on_each_transport, kind, victim):
    for step in range(1, 100):
        job = job_on_each_transport(3)
        doomed, other = job.form()[victim], job.workers[1 - victim]
        make_group(job, "pair", [0, 1], used=False)
        job.workers[2].begin("recv")
        doomed.do("set_trap", socket_call=step)
        doomed.signal(signal.SIGUSR2)
        doomed.expect("trap armed")
        # The victim is told first, since the other's dialling may be the end of it.
        if kind == "message":
            exchange(job, victim, 1 - victim)
        else:
            begin([doomed, other], "allreduce", group="pair")

        wait_until(lambda doomed=doomed: doomed.returncode is not None or not doomed.is_busy())
        survived_linking = not doomed.is_busy()
        kill(doomed)
        if "error" not in other.reply():
            other.begin("barrier")
        job.fails(job.all_but(victim), "peer_lost", rank=victim)
        if survived_linking:
            break
    assert survived_linking and step > 2


@pytest.mark.parametrize("verdict", ["reject with tcp reset", pytest.param("drop", marks=pytest.mark.ci)])
@pytest.mark.parametrize("kind", FIRST_USES)
def test_two_workers_that_cannot_make_a_new_link_are_named_to_all(new_job, network, kind, verdict):
    hosts = [network.add_host() for _ in range(3)]
    job = new_job(3, on=hosts[0], heartbeat_timeout=SHORT)
    job.form(hosts, ports="9000")
    for host in hosts[1:]:
        host.filter_input(f"tcp dport 9000 tcp flags & (syn | ack) == syn {verdict}")
    job.workers[0].begin("barrier")
    first_use(job, kind, 1, 2)

    error = job.fails(job.workers, "peer_lost")
    assert {error["rank"], error["other_rank"]} == {1, 2}
    assert re.search(r"10\.77\.0\.[23]:9000", error["message"])
    assert all(setting in error["message"] for setting in ("host", "ports", "advertise"))


def test_two_ends_that_dial_at_once_get_one_link(new_job):
    job = new_job(6, transport="tcp")
    job.form()
    pairs = [(0, 5), (1, 2), (3, 4)]

    def links():
        return [connections_between(job.workers[one], job.workers[other]) for one, other in pairs]

    before = links()
    for worker in job.workers:
        freeze(worker)
    for pair in pairs:
        exchange(job, *pair)
    for worker in job.workers:
        worker.signal(signal.SIGCONT)
    results(job.workers)
    wait_until(lambda: links() == [count + 1 for count in before], "one new connection for each pair")
    for pair in pairs:
        results(exchange(job, *pair, count=MIB))
    assert links() == [count + 1 for count in before]
    job.succeeds()


def test_strangers_in_the_middle_of_a_job_keep_nobody_from_linking(job_on_each_transport):
    job = job_on_each_transport(3)
    ports = [listening_port(worker) for worker in job.form()]
    with contextlib.ExitStack() as idle:
        for port in ports:
            idle.enter_context(silent_connections(port, 20))
        for kind in FIRST_USES:
            linking = first_use(job, kind, 0, 2)
            for port in ports:
                for junk in JUNK * 5:
                    send_and_hang_up(port, junk)
            results(linking)
        job.succeeds()
    assert max(len(process.stderr.splitlines()) for process in (job.tracker, *job.workers)) < 30


def test_groups_and_messages_link_up_without_a_tracker(job_on_each_transport):
    job = job_on_each_transport(12)
    job.form()
    kill(job.tracker)
    for worker in job.workers:
        worker.expect("tracker")
    together(make_group(job, "late", [11, 4, 6]), "allreduce", group="late")
    results(exchange(job, 5, 10, count=MIB))
    together(job.workers, "alltoall", count=MIB // 16)
    together(job.workers, "leave")
    for worker in job.workers:
        worker.close_input()
        assert worker.wait() == 0
        assert len(worker.stderr.splitlines()) == 1


@pytest.mark.parametrize("linked", [False, True], ids=["before its links", "after"])
def test_without_a_tracker_a_death_reaches_subgroups_and_receives(job_on_each_transport, linked):
    job = job_on_each_transport(4)
    job.form()
    make_group(job, "pair", [1, 3], used=linked)
    if linked:
        results(exchange(job, 0, 3))
    kill(job.tracker)
    waiting = [job.workers[0].begin("recv", source=3), job.workers[1].begin("barrier", group="pair")]
    waiting.append(job.workers[2].begin("recv"))
    kill(job.workers[3])
    assert {(worker.error()["code"], worker.error()["rank"]) for worker in waiting} == {("peer_lost", 3)}


@pytest.mark.parametrize("short_rank", [0, 3])
@pytest.mark.parametrize("kind", FIRST_USES)
def test_a_rank_without_descriptors_names_its_limit_and_its_need(job_on_each_transport, kind, short_rank):
    job = job_on_each_transport(4)
    short = job.form()[short_rank]
    make_group(job, "all", [0, 1, 2, 3], used=False)
    held = {int(name) for name in os.listdir(f"/proc/{short.pid}/fd")}
    limit = min(set(range(len(held) + 1)) - held)
    resource.prlimit(short.pid, resource.RLIMIT_NOFILE, (limit, limit))
    if kind == "group":
        begin(job.workers, "allreduce", group="all")
    else:
        exchange(job, 0, 3)
        begin(job.all_but(0, 3), "barrier")

    error = common_error(job.workers)
    assert error["rank"] == short_rank and job.tracker.wait() == 1
    assert "ulimit -n" in error["message"] and re.search(rf"\b{limit}\b", error["message"])
    assert re.search(r"needs? \d+", error["message"])
