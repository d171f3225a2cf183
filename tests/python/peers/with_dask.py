"""Run by test_python_peers.py."""

import functools
import os
import signal

import dask
import distributed
import pytest
from outage import run_with_lost_goodbye

import rallypoint as rp
import rallypoint.dask


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(n_workers=3, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        yield client


def test_one_rank_runs_on_each_worker(client):
    def work(comm, scale):
        return comm.rank, scale * comm.allreduce(1), distributed.get_worker().address

    ranks, sums, places = zip(*rp.dask.run(client, work, args=[10]), strict=True)
    assert (ranks, sums) == ((0, 1, 2), (30, 30, 30))
    assert set(places) == set(client.nthreads())


def test_ranks_run_where_their_data_lives(client):
    def work(comm, part):
        return part, distributed.get_worker().address

    first, _, last = sorted(client.nthreads())
    homes = [last, first, last]
    parts = [client.submit(str, rank, workers=[home]) for rank, home in enumerate(homes)]
    results = rp.dask.run(client, work, per_rank=[parts[0], (parts[1], "plain"), {"x": parts[2]}, {1, 2}])
    assert results[:3] == [("0", last), (("1", "plain"), first), ({"x": "2"}, last)]
    assert results[3][0] == {1, 2}

    lazy = [dask.delayed(lambda: distributed.get_worker().address, pure=False)() for _ in range(2)]
    assert [made_on == ran_on for made_on, ran_on in rp.dask.run(client, work, per_rank=lazy)] == [True, True]


def test_too_few_threads_are_an_error(client):
    with pytest.raises(rp.Error, match="only 6 threads"):
        rp.dask.run(client, print, workers=7)
    crowded = [client.submit(abs, part, workers=[min(client.nthreads())]) for part in range(3)]
    with pytest.raises(rp.Error, match="data of rank 2"):
        rp.dask.run(client, print, per_rank=crowded)


def test_the_first_cause_is_raised_and_the_cluster_stays_usable(client):
    with pytest.raises(rp.Error, match=r"(?s)Traceback.*ZeroDivisionError") as caught:
        rp.dask.run(client, lambda comm: comm.allreduce(1 / (comm.rank - 1)))
    assert (caught.value.code, caught.value.rank) == ("aborted", 1)
    assert rp.dask.run(client, lambda comm: comm.allreduce(1), workers=6) == [6] * 6


def test_a_failure_after_finish_fails_the_job(client):
    with pytest.raises(rp.Error, match="ZeroDivisionError") as caught:
        rp.dask.run(client, lambda comm: comm.finish() or 1 / comm.rank, max_restarts=1)
    assert (caught.value.code, caught.value.rank) == ("aborted", 0)


def test_a_group_with_data_may_not_shrink(client):
    with pytest.raises(rp.Error, match="per_rank cannot go with min_workers"):
        rp.dask.run(client, print, per_rank=[1, 2], min_workers=1)


def test_a_lost_goodbye_fails_nothing(client, tmp_path):
    assert run_with_lost_goodbye(functools.partial(rp.dask.run, client, workers=2), tmp_path / "outage") == [2, 2]


def test_ctrl_c_ends_the_job_and_frees_every_thread(client):
    def interrupt(comm, caller):
        if comm.rank == 0:
            os.kill(caller, signal.SIGINT)
        for _ in range(10**9):
            comm.barrier()

    with pytest.raises(KeyboardInterrupt):
        rp.dask.run(client, interrupt, workers=6, args=[os.getpid()])
    assert rp.dask.run(client, lambda comm: comm.allreduce(1), workers=6) == [6] * 6


def test_a_dead_worker_is_named(client):
    with pytest.raises(rp.Error) as caught:
        rp.dask.run(client, lambda comm: os._exit(1) if comm.rank == 2 else comm.barrier())
    assert (caught.value.code, caught.value.rank) == ("peer_lost", 2)
