"""Jobs that outlive their workers."""

import signal
import time

import pytest
from puppets import SHORT, begin, common_error, finishes, freeze, kill, places, restored, results, together


def lose(job, *ranks):
    """Kills workers, and has the others find out and begin to rejoin. Returns those."""
    kill(*(job.workers[rank] for rank in ranks))
    survivors = begin(job.all_but(*ranks), "barrier")
    error = common_error(survivors)
    assert error["code"] == "peer_lost" and error["rank"] in ranks
    return begin(survivors, "rejoin")


@pytest.mark.parametrize("victim", [0, 2])
def test_a_replacement_gets_the_same_rank_and_the_newest_state(job_on_each_transport, victim):
    job = job_on_each_transport(4, max_restarts=1)
    assert restored(job.form()) == [None] * 4
    together(job.workers, "checkpoint", text="step 1")
    job.workers[3].do("checkpoint", text="step 2")

    lose(job, victim)
    job.replace(victim)
    assert places(job.workers) == [(rank, 4, 1) for rank in range(4)]
    assert restored(job.workers) == ["step 2"] * 4

    status = job.tracker.status()
    assert (status["generation"], status["restarts"], status["workers"][victim]["restarts"]) == (1, 1, 1)
    assert [ended["cause"]["rank"] for ended in status["ended_generations"]] == [victim]
    finishes(job, job.workers)


def test_a_replacement_may_come_before_the_survivors_notice(job_on_each_transport):
    job = job_on_each_transport(3, max_restarts=1)
    kill(job.form()[1])
    job.await_members(*job.all_but(1), job.replace(1))
    assert common_error(begin(job.all_but(1), "barrier"))["rank"] == 1
    begin(job.all_but(1), "rejoin")
    assert places(job.workers) == [(rank, 3, 1) for rank in range(3)]
    finishes(job, job.workers)


def test_the_group_shrinks_in_the_old_order_down_to_min_workers(job_on_each_transport):
    job = job_on_each_transport(5, min_workers=3)
    together(job.form(), "checkpoint", text="kept")
    for victim, generation in [(1, 1), (0, 2)]:
        job.workers = lose(job, victim)
        size = len(job.workers)
        assert places(job.workers) == [(rank, size, generation) for rank in range(size)]
        assert restored(job.workers) == ["kept"] * size
        together(job.workers, "loop", calls=5)

    kill(job.workers[2])
    job.fails(begin(job.all_but(2), "train"), "peer_lost", task_id="4")


def test_the_group_shrinks_when_no_replacement_comes_in_time(new_job):
    job = new_job(3, max_restarts=1, min_workers=2, rejoin_timeout=SHORT)
    job.form()
    survivors = lose(job, 0)
    assert places(survivors) == [(0, 2, 1), (1, 2, 1)]
    too_late = job.arrive(0)
    job.await_members(too_late, *survivors)
    finishes(job, survivors)
    assert too_late.error()["code"] == "refused"


def test_without_a_replacement_or_leave_to_shrink_the_job_fails_naming_the_dead(new_job):
    job = new_job(3, max_restarts=1, rejoin_timeout=1)
    job.form()
    survivors = lose(job, 1)
    assert "rejoin_timeout" in job.fails(survivors, "peer_lost", task_id="1")["message"]


def test_restarts_stop_at_the_limit(new_job):
    job = new_job(3, max_restarts=1)
    job.form()
    lose(job, 1)
    job.replace(1)
    results(job.workers)
    kill(job.workers[2])
    job.fails(begin(job.all_but(2), "train"), "peer_lost")
    assert "max_restarts" in job.tracker.stderr


def test_a_survivor_that_is_busy_for_longer_than_rejoin_timeout_is_waited_for(new_job):
    job = new_job(3, max_restarts=1, min_workers=1, rejoin_timeout=SHORT)
    quick, busy, victim = job.form()
    kill(victim)
    quick.begin("barrier").error()
    quick.begin("rejoin")
    job.replace(2)
    busy.begin("compute", seconds=SHORT + 0.5)
    busy.begin("barrier").error()
    busy.begin("rejoin")
    assert places(job.workers) == [(rank, 3, 1) for rank in range(3)]


@pytest.mark.parametrize("replaced", [True, False], ids=["replaced", "dropped"])
def test_a_worker_given_up_for_dead_is_told_so_and_disturbs_nobody(job_on_each_transport, replaced):
    job = job_on_each_transport(3, heartbeat_timeout=SHORT, **({"max_restarts": 1} if replaced else {"min_workers": 2}))
    sleeper = job.form()[1]
    job.await_blocked([sleeper.begin("allreduce", label="of the old generation")])
    freeze(sleeper)
    job.tracker.expect("generation 0 has ended")
    group = job.all_but(1)
    assert common_error(begin(group, "barrier"))["rank"] == 1
    begin(group, "rejoin")
    if replaced:
        group.insert(1, job.replace(1))
    results(group)

    sleeper.signal(signal.SIGCONT)
    assert sleeper.error()["code"] in ("peer_lost", "refused")
    assert sleeper.begin("rejoin").error()["code"] == "refused"
    assert job.tracker.status()["generation"] == 1
    finishes(job, group)


def test_a_reset_link_needs_a_rejoin_and_no_restart(new_job, network):
    hosts = [network.add_host() for _ in range(3)]
    job = new_job(3, on=hosts[0], max_restarts=1)
    together(job.form(hosts), "checkpoint", text="kept")
    for link in hosts[1].shell(f"ss -Htn state established dst {hosts[2].address}").splitlines():
        near, far = (end.rpartition(":")[2] for end in link.split()[2:4])
        hosts[1].filter_input(f"tcp sport {far} tcp dport {near} reject with tcp reset")

    error = common_error(begin(job.workers, "loop"))
    assert error["code"] == "peer_lost" and {error["rank"], error["other_rank"]} == {1, 2}
    assert places(begin(job.workers, "rejoin")) == [(rank, 3, 1) for rank in range(3)]
    assert restored(job.workers) == ["kept"] * 3
    assert job.tracker.status()["restarts"] == 0
    finishes(job, job.workers)


def test_a_death_during_rejoin_is_absorbed_and_one_during_restore_is_just_another(job_on_each_transport):
    job = job_on_each_transport(4, max_restarts=3)
    together(job.form(), "checkpoint", text="kept")
    lose(job, 0)
    kill(job.workers[1])
    job.replace(0)
    job.replace(1)
    assert [rank for rank, *_ in places(job.workers)] == [0, 1, 2, 3]

    job.await_blocked(begin(job.all_but(2), "restore"))
    kill(job.workers[2])
    assert common_error(job.all_but(2))["rank"] == 2
    begin(job.all_but(2), "rejoin")
    job.replace(2)
    results(job.workers)
    assert restored(job.workers) == ["kept"] * 4
    finishes(job, job.workers)


def first_error(workers, *commands):
    """Where a job fails for good, the news may come with any of several calls."""
    for worker in workers:
        for command in commands:
            if "error" in worker.reply():
                break
            worker.begin(command)
    return workers


def test_when_every_holder_of_the_state_is_gone_the_job_says_so(job_on_each_transport):
    job = job_on_each_transport(2, max_restarts=2)
    together(job.form(), "checkpoint", text="lost")
    lose(job, 0)
    job.replace(0)
    results(job.workers)

    lose(job, 1)
    job.replace(1)
    job.fails(first_error(job.workers, "restore"), "state_lost")


def test_state_is_not_forgotten_when_all_workers_are_replaced_at_once(new_job):
    job = new_job(2, max_restarts=2)
    together(job.form(), "checkpoint", text="lost")
    together(job.workers, "barrier")
    kill(*job.workers)
    fresh = [job.replace(rank, join_timeout=SHORT) for rank in range(2)]
    assert all("error" in worker.reply() for worker in first_error(fresh, "restore"))
    assert job.tracker.wait() == 1 and "state_lost" in job.tracker.stderr


def test_holders_of_different_state_under_one_version_get_a_mismatch(new_job):
    job = new_job(3, max_restarts=1)
    for rank, worker in enumerate(job.form()):
        worker.do("checkpoint", text=f"only on rank {rank}")
    lose(job, 2)
    job.replace(2)
    assert "checkpoint" in job.fails(first_error(job.workers, "restore"), "mismatch")["message"]


@pytest.mark.parametrize("fault, code", [("abort", "aborted"), ("allreduce", "mismatch")])
def test_the_programs_own_faults_are_not_retried(new_job, fault, code):
    job = new_job(3, max_restarts=5, min_workers=1)
    job.form()[2].begin(fault)
    job.fails(begin(job.all_but(2), "train"), code, rank=2)


@pytest.mark.parametrize("early", [(0, 1), (2,)], ids=["the survivors wait in it", "the victim waits in it"])
def test_a_death_before_the_last_finish_sends_all_round_again(job_on_each_transport, early):
    job = job_on_each_transport(3, max_restarts=1)
    together(job.form(), "checkpoint", text="done")
    job.await_blocked(begin([job.workers[rank] for rank in early], "finish"))
    kill(job.workers[2])
    job.tracker.expect("generation 0 has ended")
    begin(job.all_but(2, *early), "finish")
    assert common_error(job.all_but(2))["code"] == "peer_lost"

    begin(job.all_but(2), "rejoin")
    job.replace(2)
    results(job.workers)
    assert restored(job.workers) == ["done"] * 3
    finishes(job, job.workers)


def test_a_death_after_finish_fails_the_job_and_says_that_the_work_was_committed(job_on_each_transport):
    job = job_on_each_transport(3, max_restarts=1)
    together(job.form(), "finish")
    together(job.workers, "loop", calls=5)
    kill(job.workers[0])
    assert "committed" in job.fails(begin(job.all_but(0), "barrier"), "peer_lost", rank=0)["message"]


def test_a_death_that_races_with_finish_gives_all_survivors_the_same_answer(job_on_each_transport):
    for delay in (0, 0.0002, 0.0005, 0.001, 0.005):
        job = job_on_each_transport(3, min_workers=2)
        doomed, *survivors = begin(job.form(), "finish")
        time.sleep(delay)
        kill(doomed)

        (failed,) = {"error" in worker.reply() for worker in survivors}
        if failed:
            together(survivors, "rejoin")
            finishes(job, survivors)
        else:
            assert job.tracker.wait() == 1 and "committed" in job.tracker.stderr
