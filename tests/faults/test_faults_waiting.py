"""Who is blamed when ranks wait for each other in groups and messages."""

import re

import pytest
from groups import MIB, errors_of_requests, make_group, start, start_in_thread
from puppets import SHORT, announcement, begin, results

from support import COMMAND, wait_until


def await_status_text(job, *texts):
    def shows_all():
        status = job.processes.run(COMMAND, "status", env=job.tracker.env).stdout
        return all(text in " ".join(status.split()) for text in texts)

    wait_until(shows_all, f"the status to show {texts}")


ABSENCES = {
    "never makes it": (None, False, "never made"),
    "makes it with another list": ([3, 2, 1], False, "ranks 3, 2, 1"),
    "waits in it with another list": ([3, 2, 1], True, "ranks 3, 2, 1"),
    "never enters the call": ([1, 2, 3], False, "has not entered"),
}


@pytest.mark.parametrize("absence", ABSENCES)
def test_a_member_that_is_absent_is_named_and_not_those_that_wait_for_it(job_on_each_transport, absence):
    its_list, it_calls, text = ABSENCES[absence]
    job = job_on_each_transport(4)
    outsider, first, absent, last = job.form()
    for member in (first, last):
        member.do("subgroup", name="rows", ranks=[1, 2, 3])
    if its_list:
        absent.do("subgroup", name="rows", ranks=its_list)
    waiting = [outsider.begin("barrier"), *([absent.begin("barrier", group="rows")] if it_calls else [])]
    waiting += begin([first, last], "barrier", group="rows", timeout=SHORT)

    message = job.fails(waiting, "timeout", rank=2)["message"]
    assert '"rows"' in message and text in message


@pytest.mark.parametrize("last_step", ["barrier", "recv"])
def test_the_rank_at_the_end_of_a_chain_is_blamed_and_the_chain_is_shown(job_on_each_transport, last_step):
    job = job_on_each_transport(4)
    first, second, _, impatient = job.form()
    make_group(job, "left", [0, 1])
    make_group(job, "right", [1, 2])
    first.begin("barrier", group="left")
    second.begin(last_step, group="right", source=1)
    chain = ["rank 0 waits for rank 1", '"left"', "rank 1 waits for rank 2", '"right"']
    status = job.tracker.wait_for_status(lambda status: len(status["chain"]) == 2)
    assert status["awaited"] == [2] and not status["cycle"]
    steps = [(step["rank"], step["awaited"], step["call"]["group"]["name"]) for step in status["chain"]]
    assert steps == [(0, 1, "left"), (1, 2, "right")]
    await_status_text(job, *chain)

    impatient.begin("recv", source=0, timeout=0.5)
    message = job.fails(job.all_but(2), "timeout", rank=2)["message"]
    assert all(text in message for text in chain)


def cycle_of(job, kind):
    """For each of ranks 0 and 1, the call that it waits in, and the one that would end the other's wait."""
    if kind == "groups":
        for name in ("one", "other"):
            make_group(job, name, [0, 1])
        one, other = ({"call": "allreduce", "group": name} for name in ("one", "other"))
        return [(one, other), (other, one)]
    sends = [{"call": "send", "to": 1 - rank, "count": MIB} for rank in (0, 1)]
    receives = [{"call": "recv", "source": 1 - rank, "count": MIB} for rank in (0, 1)]
    return list(zip(sends, receives, strict=True) if kind == "send" else zip(receives, sends, strict=True))


def block_in(worker, call, **arguments):
    return worker.begin(call, **arguments)


CYCLE = ["rank 0 waits for rank 1", "rank 1 waits for rank 0"]


def await_cycle(job):
    line = job.tracker.expect("cycle").string
    assert all(step in line for step in CYCLE)
    await_status_text(job, "cycle", *CYCLE)
    assert [(step["rank"], step["awaited"]) for step in job.tracker.status()["cycle"]] == [(0, 1), (1, 0)]


@pytest.mark.parametrize("kind", ["recv", "send", "groups"])
def test_a_cycle_is_shown_in_the_log_the_status_and_the_timeout(job_on_each_transport, kind):
    job = job_on_each_transport(3)
    job.form()
    for worker, (waits_in, _) in zip(job.workers, cycle_of(job, kind), strict=False):
        block_in(worker, **waits_in)
    await_cycle(job)

    job.workers[2].begin("recv", source=0, timeout=0.5)
    error = job.fails(job.workers, "timeout")
    assert error["rank"] in (0, 1) and all(text in error["message"] for text in ("cycle", *CYCLE))
    assert re.search('"one".*"other"' if kind == "groups" else rf"{kind}\(.*{kind}\(", error["message"])


@pytest.mark.parametrize("kind", ["recv", "send", "groups"])
def test_a_cycle_that_another_thread_breaks_is_no_failure(job_on_each_transport, kind):
    job = job_on_each_transport(2)
    job.form()
    calls = cycle_of(job, kind)
    for worker, (waits_in, _) in zip(job.workers, calls, strict=True):
        start_in_thread(worker, **waits_in)
    await_cycle(job)

    start(job.workers[0], **calls[0][1])
    block_in(job.workers[1], **calls[1][1]).result()
    assert errors_of_requests(job.workers[0]) == [None]
    assert all("error" not in announcement(worker, "thread") for worker in job.workers)
    job.tracker.wait_for_status(lambda status: not status["cycle"])
    job.succeeds()


@pytest.mark.parametrize("kind", ["recv", "groups"])
def test_requests_that_nobody_waits_for_are_no_cycle(job_on_each_transport, kind):
    job = job_on_each_transport(3)
    job.form()
    calls = cycle_of(job, kind)
    for worker, (started, _) in zip(job.workers, calls, strict=False):
        start(worker, **started)
    job.await_time_in_call(job.workers[2].begin("barrier"), SHORT)

    results([block_in(worker, **later) for worker, (_, later) in zip(job.workers, calls, strict=False)])
    assert errors_of_requests(job.workers[0]) == errors_of_requests(job.workers[1]) == [None]
    results([*begin(job.all_but(2), "barrier"), job.workers[2]])
    job.succeeds()
    assert "cycle" not in job.tracker.stderr
