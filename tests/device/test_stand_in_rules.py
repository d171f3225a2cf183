"""A deliberately wrong caller for each rule of the stand-in."""

import signal

import pytest
from device_jobs import STAND_IN, faults

from support import built

RULES = {
    "id_damaged": "an id arrives intact",
    "id_used_twice": "an id is used once",
    "rank_out_of_range": "a rank is in range",
    "world_sizes_differ": "world sizes agree",
    "shared_gpu": "no two ranks share a host and a GPU",
    "blocking": "a communicator is non-blocking",
    "bad_magic": "a config has a valid size, magic and version",
    "no_device": "a device must be current",
    "second_init": "a thread whose init failed at once makes no more calls",
    "call_during_init": "only polling and abort are legal while in progress",
    "counts_differ": "operation, order, count, type and root match across ranks",
    "stream_touched_early": "a stream is left alone until NCCL has launched onto it",
    "per_thread_stream": "a stream means the same on the thread that launches onto it",
    "launches_race": "launches that NCCL is to order on a GPU do not race",
    "range_too_long": "a range lies within its allocation",
    "unknown_type": "a type is one that NCCL has",
    "in_place_offset": "buffers overlap only at this rank's offset",
    "buffer_freed": "a buffer is live device memory",
    "group_left_open": "a group is ended on the thread that started it",
    "group_never_started": "a group is ended on the thread that started it",
    "two_threads": "no two threads are inside one communicator",
    "call_after_error": "only abort follows an error",
    "destroy_without_finalize": "destroy follows a completed finalize",
    "poll_after_abort": "a handle is not used after destroy or abort",
    "left_at_exit": "no communicator is left at exit",
    "unload": "the library is never unloaded",
}
FAULTS = {
    "second_init": "init_fails",
    "stream_touched_early": "launch_stalls",
    "launches_race": "launch_stalls",
    "call_after_error": "remote_error",
    "read_stalled_output": "stall",
}


def make_mistake(processes, mistake, status, env=None):
    ordered = {"NCCL_LAUNCH_ORDER_IMPLICIT": int(mistake == "launches_race")}
    env = STAND_IN | faults(FAULTS.get(mistake, "")) | ordered | (env or {})
    return processes.run(built("tests/device/wrong_caller"), mistake, env=env, status=status)


def test_a_right_caller_passes(processes):
    make_mistake(processes, "none", status=0)


@pytest.mark.parametrize("mistake", RULES)
def test_a_wrong_caller_is_caught(processes, mistake):
    assert f"broken rule: {RULES[mistake]}" in make_mistake(processes, mistake, status=86).stderr


def test_the_host_cannot_read_device_memory(processes):
    make_mistake(processes, "host_reads_device", status=-signal.SIGSEGV, env={"ASAN_OPTIONS": "handle_segv=0"})


def test_a_stalled_call_blocks_copies_and_leaves_poison(processes):
    assert make_mistake(processes, "read_stalled_output", status=0).stdout == "blocked until abort, poisoned\n"
