"""Short seeded versions of the long runs in tools/bench/faults."""

import os

import pytest
from chaos import compare_with_undisturbed_run, job_with_one_fault
from puppets import Puppet


@pytest.mark.parametrize("seed", range(12))
def test_a_job_with_one_random_fault_ends_with_the_right_culprit(seed):
    job_with_one_fault(seed)


@pytest.mark.parametrize("transport", ["tcp", "auto"], ids=["tcp", "shm"])
@pytest.mark.parametrize("kills, tracker_restarts", [(12, 2), pytest.param(200, 10, marks=pytest.mark.full)])
def test_kills_and_tracker_restarts_change_no_bit_of_the_result(processes, transport, kills, tracker_restarts):
    compare_with_undisturbed_run(processes, 1, transport, kills, tracker_restarts)


def test_jobs_in_a_row_leave_no_descriptor_thread_or_shared_mapping(processes):
    host = Puppet(processes)

    def held_after(jobs):
        host.do("run_jobs", count=jobs, workers=3)
        with open(f"/proc/{host.pid}/maps") as mappings:
            shared = sum(line.split()[1].endswith("s") for line in mappings)
        return len(os.listdir(f"/proc/{host.pid}/fd")), len(os.listdir(f"/proc/{host.pid}/task")), shared

    assert held_after(4) == held_after(24)
    host.close_input()
    assert host.wait() == 0
