"""checkpoint, restore and recover from C, with real processes."""

import signal

from support import built

ONE_TO_NINE = 45


def start_counter(processes, tracker, task, *arguments):
    return processes.start(built("tests/api/counter"), *arguments, env=tracker.env | {"RALLYPOINT_TASK_ID": task})


def test_a_replacement_for_rank_zero_gets_the_state_from_the_survivors(processes, start_tracker):
    tracker = start_tracker(3, max_restarts=1)
    victim = start_counter(processes, tracker, 0, 4)
    workers = [start_counter(processes, tracker, task) for task in (1, 2)]
    tracker.expect("waiting to be killed")
    victim.signal(signal.SIGKILL)
    victim.wait()
    # If the count started again, this one would stop at step 1.
    workers.append(start_counter(processes, tracker, 0, 1))
    for worker in workers:
        assert worker.wait() == 0
        assert worker.stdout == f"total {3 * ONE_TO_NINE} in generation 1\n"
    assert tracker.wait() == 0


def test_a_job_whose_only_holder_died_does_not_start_from_nothing(processes, start_tracker):
    tracker = start_tracker(1, max_restarts=1)
    victim = start_counter(processes, tracker, 0, 4)
    tracker.expect("waiting to be killed")
    victim.signal(signal.SIGKILL)
    victim.wait()
    replacement = start_counter(processes, tracker, 0)
    assert replacement.wait() == 1
    assert replacement.stdout.startswith("state_lost: ")
    assert tracker.wait() == 1
