"""PyPI's XGBoost as the client, in a namespace with only `lo`."""

import fcntl
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import BUILD_DIR, COMMAND, built

pytestmark = pytest.mark.ci


@pytest.fixture(scope="session")
def stock_xgboost():
    """The small xgboost-cpu wheel has no federated client."""
    directory = BUILD_DIR / "xgboost-federated"
    with (BUILD_DIR / "xgboost-federated.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            options = ["--quiet", "--no-deps", "--target", directory]
            subprocess.run([sys.executable, "-m", "pip", "install", *options, "xgboost==3.0.5", "scipy"], check=True)
    return {"PYTHONPATH": directory, "OMP_NUM_THREADS": 1}


@pytest.fixture
def start_client(processes, isolated, stock_xgboost):
    def start(task, settings, env=None):
        script = Path(__file__).with_name("stock_party.py")
        return processes.start(
            sys.executable, script, json.dumps(settings), task, env=stock_xgboost | (env or {}), on=isolated
        )

    return start


@pytest.fixture
def stock_parties(start_client):
    return lambda job, task, ranks=range(3): [
        start_client(task, {"dmlc_communicator": "federated"}, job.environment(rank)) for rank in ranks
    ]


def predictions(clients):
    for client in clients:
        assert client.wait() == 0
    return [json.loads(client.expect("^predictions (.*)")[1]) for client in clients]


def sum_once(parties):
    for party in parties:
        party.send(4)
    for party in parties:
        party.expect("^sum 3.0")


@pytest.mark.parametrize("tls", [True, False])
def test_the_model_is_the_one_trained_through_an_ordinary_tracker(
    federation, processes, isolated, start_client, stock_parties, tls
):
    tracker = processes.start(
        COMMAND, "tracker", "-n3", "--protocol=xgboost", "--host=127.0.0.1", "--port=9000", on=isolated
    )
    tracker.expect("DMLC_TRACKER_PORT")
    ordinary = {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": 9000}
    expected = predictions([start_client("train", ordinary | {"dmlc_task_id": str(rank)}) for rank in range(3)])[0]
    assert np.std(expected) > 0.5

    job = federation(tls=tls, rank_names="north,east,south" if tls else None, on=isolated)
    for found in predictions(stock_parties(job, "train")):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert job.server.wait() == 0


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ((4, 5, 4), r"mismatch: rank 1 .*allreduce\(5 float32"),
        ((4, 70_000_000, 4), "rank 1 .*limit of 268435456 bytes"),
    ],
)
def test_a_different_or_oversized_call_fails_on_the_others(federation, isolated, stock_parties, counts, words):
    job = federation(tls=False, on=isolated)
    parties = stock_parties(job, "sum")
    sum_once(parties)
    for party, count in zip(parties, counts, strict=True):
        party.send(count)
    for process in parties[0], parties[2]:
        process.expect(words)
    assert [process.wait() for process in (*parties, job.server)] == [1] * 4


def test_a_second_holder_of_a_rank_is_refused_and_a_killed_client_is_named(federation, isolated, stock_parties):
    job = federation(on=isolated)
    parties = stock_parties(job, "sum")
    sum_once(parties)
    (twin,) = stock_parties(job, "sum", ranks=[0])
    twin.send(4)
    twin.expect("federated_rank 0 is taken")
    parties.pop().signal(signal.SIGKILL)
    for party in parties:
        party.send(4)
        party.expect("peer_lost: rank 2 ")
    assert job.server.wait() == 1


def test_an_idle_client_is_not_lost_where_the_kernel_counts_no_bytes(federation, isolated, stock_parties):
    kernel = {"LD_PRELOAD": built("tests/support/libno_tcp_counts.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    job = federation(heartbeat_timeout=1, env=kernel, on=isolated)
    parties = stock_parties(job, "sum")
    sum_once(parties)
    with pytest.raises(AssertionError, match="did not appear"):
        job.server.expect("silent", timeout=13)  # A stock client is allowed 10 s more than the timeout.
    for party in parties:
        party.close_input()
    assert job.server.wait() == 0


def test_a_frozen_client_is_named_and_one_that_was_idle_for_as_long_is_not(federation, isolated, stock_parties):
    job = federation(heartbeat_timeout=2, on=isolated)
    parties = stock_parties(job, "sum")
    _idle, waiting, frozen = parties
    sum_once(parties)
    frozen.signal(signal.SIGSTOP)
    waiting.send(4)
    waiting.expect("peer_lost: rank 2 .*silent")
    assert job.server.wait() == 1
