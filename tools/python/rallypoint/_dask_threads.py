"""Books a Dask cluster's threads for a job, all at once. Two jobs that each held a part would wait for each other."""

import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rallypoint import _logs
from rallypoint._error import Error

_NOTICE_AFTER = 5.0
_LONGEST_PAUSE = 1.0


class Worker(NamedTuple):
    threads: int
    status: str
    booked: int
    other_tasks: int


Workers = Mapping[str, Worker]


class Booking:
    """The bookings lie in the scheduler, so that they hold between clients and end with their client."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._job = uuid.uuid4().hex
        self._has_package: dict[str, bool] = {}
        self.unusable: dict[str, str] = {}

    def close(self) -> None:
        if self._client.status == "running":
            self._ask({})

    def take(self, choose: Callable[[Workers], Sequence[str] | None], limit: float) -> Sequence[str]:
        """Books a thread on each worker that `choose` picks from the usable ones. It returns None to wait."""
        start, pause, is_announced = time.monotonic(), 0.02, False
        while True:
            places = choose(self._usable(self._ask({})[1]))
            if places is not None and self._ask(Counter(places))[0]:
                return places
            waited = time.monotonic() - start
            if waited > (limit or math.inf):
                message = f"other jobs held the Dask workers that this one needs for all of join_timeout ({limit:g} s)"
                raise Error("timeout", message + "; add workers, or raise join_timeout")
            if waited > _NOTICE_AFTER and not is_announced:
                _logs.emit(logging.WARNING, "waiting for other jobs to release the Dask workers that this one needs")
                is_announced = True
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)

    def _usable(self, workers: Workers) -> Workers:
        def has_package() -> bool:
            import importlib.util

            return importlib.util.find_spec("rallypoint") is not None

        running = [address for address, worker in workers.items() if worker.status == "running"]
        if unknown := [address for address in running if address not in self._has_package]:
            self._has_package |= self._client.run(has_package, workers=unknown, on_error="ignore")
        usable = {address: workers[address] for address in running if self._has_package.get(address)}
        self.unusable = {
            address: self._fault_of(address, worker) for address, worker in workers.items() if address not in usable
        }
        return usable

    def _fault_of(self, address: str, worker: Worker) -> str:
        if worker.status != "running":
            return f"is {worker.status.replace('_', ' ')}"
        return "lacks the package rallypoint" if address in self._has_package else "does not answer"

    def _ask(self, wanted: Mapping[str, int]) -> tuple[bool, Workers]:
        """Replaces this job's booking, if there is room. Also returns the workers as they were without it."""

        # It travels by value and names nothing of this module, since the scheduler may lack the package.
        def book(job: str, client: str, wanted: dict[str, int], dask_scheduler: Any) -> tuple[bool, dict[str, Any]]:
            bookings = vars(dask_scheduler).setdefault("_rallypoint_bookings", {})
            booked: dict[str, int] = {}
            for other, (owner, threads) in list(bookings.items()):
                if other == job or owner not in dask_scheduler.clients:
                    del bookings[other]
                    continue
                for address, count in threads.items():
                    booked[address] = booked.get(address, 0) + count
            seen = {}
            for address, worker in dask_scheduler.workers.items():
                ours = booked.get(address, 0)
                others = max(0, len(worker.processing) - len(worker.long_running) - ours)
                seen[address] = (worker.nthreads, worker.status.name, ours, others)
            fits = all(each in seen and seen[each][2] + count <= seen[each][0] for each, count in wanted.items())
            if fits and wanted:
                bookings[job] = (client, wanted)
            return fits, seen

        fits, seen = self._client.run_on_scheduler(book, self._job, self._client.id, dict(wanted))
        return fits, {address: Worker(*fields) for address, fields in seen.items()}
