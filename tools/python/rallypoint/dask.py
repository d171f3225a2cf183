"""Runs a function on the workers of a Dask cluster, as the ranks of one group."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import dask
import distributed

from rallypoint._error import describe, invalid
from rallypoint._job import Outcome, count_workers, run_rank, split_settings
from rallypoint._supervisor import Supervisor
from rallypoint._tracker import Tracker

__all__ = ["run"]

T = TypeVar("T")

_ROLL_CALL_INTERVAL = 1.0


def run(
    client: Any,
    fn: Callable[..., T],
    workers: int | None = None,
    *,
    args: Sequence[object] = (),
    per_rank: Sequence[object] | None = None,
    **settings: object,
) -> list[T]:
    """Calls `fn(comm, *args)` on the cluster, by default once on each worker, and returns the results in rank order.

    With `per_rank`, the call is `fn(comm, per_rank[rank], *args)`. A value may be a future, a delayed object, or a
    tuple, list or dict of those; its rank then runs on the worker that holds it. Each rank takes one worker thread.
    The tracker runs in this process, which the workers must be able to reach. The other keywords are settings.

    Raises:
        Error: The job's first cause, with the failing rank's traceback, or that there are too few threads.
    """
    threads = client.nthreads()
    count = count_workers(workers, per_rank) or max(1, len(threads))
    if count > sum(threads.values()):
        raise invalid(
            f"{count} ranks must run at once, but the Dask cluster has only {sum(threads.values())} threads; "
            "add workers or ask for fewer ranks"
        )
    for_tracker, for_workers = split_settings(settings, 0 if per_rank is None else count)
    own = [()] * count if per_rank is None else [(_start_computing(client, value),) for value in per_rank]
    places = _place([_holders(client, values) for values in own], threads)

    with contextlib.ExitStack() as stack:
        tracker = stack.enter_context(Tracker(count, **{"host": _own_address(client, places), **for_tracker}))
        supervisor = stack.enter_context(contextlib.closing(Supervisor(tracker, count)))
        roll_call = _RollCall(client)
        tasks = []
        for index, place in enumerate(places):
            # Dask shows a task's arguments in its logs and dashboard, so the token is not one of them.
            call = _Call(fn, {**for_workers, **tracker.worker_args(), "task_id": str(index)})
            future = client.submit(call, *own[index], *args, workers=[place], allow_other_workers=False, pure=False)
            stack.callback(future.cancel)
            tasks.append(_Task(future, place, roll_call))
        return supervisor.results_of(tasks)


class _Call:
    __name__ = "rallypoint"

    def __init__(self, fn: Callable[..., object], settings: Mapping[str, object]) -> None:
        self._fn = fn
        self._settings = settings

    def __call__(self, *arguments: object) -> Outcome:
        try:
            return Outcome(run_rank(self._fn, arguments, self._settings))
        except BaseException as exception:
            return Outcome.of(exception)


class _RollCall:
    """Dask lets a task wait for ever for the one worker that it may run on, so we ask which are still there."""

    def __init__(self, client: Any) -> None:
        self._present = functools.lru_cache(maxsize=1)(lambda _period: set(client.nthreads()))

    def is_present(self, worker: str) -> bool:
        return worker in self._present(time.monotonic() // _ROLL_CALL_INTERVAL)


class _Task:
    def __init__(self, future: Any, worker: str, roll_call: _RollCall) -> None:
        self._future = future
        self._worker = worker
        self._roll_call = roll_call

    def poll(self) -> Outcome | None:
        if not self._roll_call.is_present(self._worker):
            return Outcome(failure=f"was lost with the Dask worker {self._worker}")
        if not self._future.done() or self._future.status == "lost":
            return None
        try:
            return Outcome(*self._future.result())
        except Exception as exception:
            return Outcome(failure=f"could not be run by Dask: {describe(exception)}")

    def obey(self, order: str) -> None:
        raise AssertionError(f"the tracker may {order} only a task that is a process of ours")


def _start_computing(client: Any, value: object) -> object:
    """Turns the lazy parts of `value` into futures, which have a place."""
    if isinstance(value, dict):
        return {key: _start_computing(client, part) for key, part in value.items()}
    if type(value) in (tuple, list) and isinstance(value, tuple | list):
        return type(value)(_start_computing(client, part) for part in value)
    return client.compute(value) if dask.is_dask_collection(value) else value


def _holders(client: Any, values: object) -> list[str]:
    """The workers that hold the most parts of `values`; none for plain values."""
    futures = distributed.futures_of(values)
    if not futures:
        return []
    with client.as_current():
        distributed.wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
    copies = [worker for holders in client.who_has(futures).values() for worker in holders]
    most = max(map(copies.count, copies), default=0)
    return sorted({worker for worker in copies if copies.count(worker) == most})


def _place(holders: Sequence[Sequence[str]], threads: Mapping[str, int]) -> list[str]:
    """A worker for each rank. Ranks with the least choice go first, each to the least busy worker open to it."""
    busy = dict.fromkeys(sorted(threads), 0)
    choices = [[worker for worker in each if worker in busy] or list(busy) for each in holders]
    places = [""] * len(holders)
    for rank in sorted(range(len(holders)), key=lambda rank: len(choices[rank])):
        free = [worker for worker in choices[rank] if busy[worker] < threads[worker]]
        if not free:
            raise invalid(
                f"the data of rank {rank} is on the Dask worker {choices[rank][0]}, whose threads are all taken by "
                "other ranks; spread the data, or give that worker's parts to one rank as a list"
            )
        places[rank] = min(free, key=busy.__getitem__)
        busy[places[rank]] += 1
    return places


def _own_address(client: Any, workers: Sequence[str]) -> str | None:
    """Where the scheduler sees this process, unless that is a loopback which some of `workers` do not share."""
    own = _host_of(client.scheduler_comm.comm.local_address)
    return None if _is_loopback(own) and not all(_is_loopback(_host_of(worker)) for worker in workers) else own


def _host_of(address: str) -> str:
    return "127.0.0.1" if address.startswith("inproc:") else str(distributed.comm.get_address_host(address))


def _is_loopback(host: str) -> bool:
    return host.startswith("127.") or host in ("::1", "localhost")
