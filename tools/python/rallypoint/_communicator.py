"""One rank's membership of a group."""

from __future__ import annotations

import array
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

from rallypoint import _core, _logs
from rallypoint._arrays import Operand, box, framework_of, is_number
from rallypoint._error import Error, describe, encodable, invalid
from rallypoint._pickles import from_pickle, to_pickle

T = TypeVar("T")
Op = Literal["sum", "mean", "max", "min", "bit_and", "bit_or", "bit_xor"]


@dataclasses.dataclass(frozen=True)
class Stats:
    """Totals since `join`. The time is in seconds."""

    calls: int
    bytes_sent: int
    bytes_received: int
    time_waiting: float
    device_calls_enqueued: int
    device_calls_completed: int


class Communicator:
    """What `join` returns. One thread uses it at a time; `abort` is safe from any thread.

    Leaving a `with` block leaves the group, and an exception in the block aborts the job with its text.

    Every collective takes `label`, which is compared across ranks and shown in errors and the status, and `timeout`,
    in seconds, for this call. A call on device arrays is enqueued on their framework's current stream, and its result
    is valid only after `synchronize`.
    """

    __module__ = "rallypoint"

    def __init__(self, native: _core.Communicator) -> None:
        self._native = native

    @property
    def rank(self) -> int:
        """From 0 to `world_size` - 1. Both may change at `rejoin`."""
        return self._native.rank

    @property
    def world_size(self) -> int:
        """The number of ranks in the group."""
        return self._native.world_size

    @property
    def local_rank(self) -> int:
        """This worker's number on its host, which stays the same across generations."""
        return self._native.local_rank

    @property
    def local_world_size(self) -> int:
        """The number of ranks on this host."""
        return self._native.local_world_size

    @property
    def generation(self) -> int:
        """Rises each time the group forms anew."""
        return self._native.generation

    @property
    def is_distributed(self) -> bool:
        """False for a program that runs alone."""
        return self._native.is_distributed

    @property
    def is_federated(self) -> bool:
        """Whether payloads pass through a federated server."""
        return self._native.is_federated

    @property
    def processor_name(self) -> str:
        """This host's name."""
        return self._native.processor_name

    @property
    def stats(self) -> Stats:
        """Calls, bytes and waiting time so far."""
        return Stats(*self._native.stats())

    def allreduce(self, data: T, /, op: Op = "sum", *, label: str = "", timeout: float | None = None) -> T:
        """Reduces an array, or a list of arrays as one call, in place, and returns it. A number gives a new one."""
        if data is not None and self._native.try_allreduce(data, op, label, timeout):
            return data
        if is_number(data):
            result = self.allreduce(box(data, op), op, label=label, timeout=timeout)[0]
            return cast(T, bool(result) if isinstance(data, bool) and op not in ("sum", "mean") else result)
        if isinstance(data, list | tuple):
            self._allreduce_list(data, op, label, timeout)
            return cast(T, data)
        operand = Operand(data, written=True, op=op)
        self._native.allreduce(operand.view, op, label, timeout)
        operand.commit()
        return data

    def _allreduce_list(self, arrays: Sequence[object], op: Op, label: str, timeout: float | None) -> None:
        operands = [Operand(item, written=True, op=op) for item in arrays]
        views = [operand.view for operand in operands]
        spans = sorted((view.address, view.size) for view in views if view.size)
        overlap = any(start + size > following for (start, size), (following, _) in itertools.pairwise(spans))
        if overlap or len(set(map(id, arrays))) < len(arrays):
            raise invalid("two arrays in the list share memory, which would be reduced twice; list each only once")
        self._native.allreduce_list(views, op, label, timeout)
        for operand in operands:
            operand.commit()

    def broadcast(self, data: T, /, root: int = 0, *, label: str = "", timeout: float | None = None) -> T:
        """Overwrites an array with `root`'s, and returns it. For a number, returns `root`'s."""
        if data is not None and self._native.try_broadcast(data, root, label, timeout):
            return data
        if is_number(data):
            return cast(T, self.broadcast_object(self._portable(data), root, label=label, timeout=timeout))
        receives = root != self.rank
        operand = Operand(data, written=receives)
        self._native.broadcast(operand.view, root, label, timeout)
        if receives:
            operand.commit()
        return data

    def allgather(self, data: Any, /, *, label: str = "", timeout: float | None = None) -> Any:
        """Every rank's array, as a new one of the same kind with shape `(world_size, *data.shape)`.

        For a number, a list of the ranks' numbers.
        """
        if is_number(data):
            return self.allgather_object(self._portable(data), label=label, timeout=timeout)
        mine, framework = Operand(data), framework_of(data)
        result = framework.empty(data, (self.world_size, *framework.shape(data)))
        self._native.allgather(mine.view, Operand(result, written=True).view, label, timeout)
        return result

    def _portable(self, number: Any) -> Any:
        """NumPy's scalars are not plain data."""
        return number.item() if self.is_federated and hasattr(number, "item") else number

    def allgatherv(self, data: T, /, *, label: str = "", timeout: float | None = None) -> tuple[T, list[int]]:
        """Joins arrays that differ in length along their first axis. Returns the whole, and each rank's length."""
        mine, framework = Operand(data), framework_of(data)
        row_shape = framework.shape(data)[1:]
        row_size = math.prod(row_shape) * framework.item_size(data)
        if row_size == 0:
            raise invalid("allgatherv cannot count rows that hold nothing; only the first axis may have length 0")
        results = []

        def allocate(total: int) -> _core.View:
            results.append(framework.empty(data, (-(-total // row_size), *row_shape)))
            return Operand(results[0], written=True).view

        sizes = self._native.allgatherv(mine.view, allocate, label, timeout)
        for rank, size in enumerate(sizes):
            if size % row_size:
                cause = f"rank {rank} gave allgatherv {size} bytes, which is no whole number of rank {self.rank}'s rows"
                remedy = "give arrays of one type that differ only in their first axis"
                raise Error("mismatch", f"{cause}; {remedy}", rank=rank, other_rank=self.rank)
        return results[0] if results else framework.empty(data, (0, *row_shape)), [size // row_size for size in sizes]

    def reduce_scatter(
        self,
        data: Any,
        output: T,
        /,
        op: Op = "sum",
        *,
        counts: Sequence[int] | None = None,
        label: str = "",
        timeout: float | None = None,
    ) -> T:
        """Reduces `data`, and gives block r of the result to rank r, in `output`, which is returned.

        The blocks are equal, unless `counts` gives the number of elements in each.
        """
        if counts is not None and min(counts, default=0) < 0:
            raise invalid("the counts of reduce_scatter cannot be negative")
        source, result = Operand(data, op=op), Operand(output, written=True, op=op)
        self._native.reduce_scatter(source.view, result.view, op, counts, label, timeout)
        result.commit()
        return output

    def allreducev(
        self, value: bytes, /, merge: Callable[[bytes, bytes], bytes], *, label: str = "", timeout: float | None = None
    ) -> bytes:
        """Merges the ranks' values, of any length, in a fixed order. `merge` must be associative."""
        return self._native.allreducev(bytes(memoryview(value)), merge, label, timeout)

    def barrier(self, *, label: str = "", timeout: float | None = None) -> None:
        """Returns once every rank has called it."""
        self._native.barrier(label, timeout)

    def broadcast_object(
        self, value: T | None = None, /, root: int = 0, *, label: str = "", timeout: float | None = None
    ) -> T:
        """Returns `root`'s value on every rank. It travels as a pickle; in federated mode, of plain data only."""
        sends = root == self.rank
        pickled = to_pickle(value) if sends else b""
        size = self.broadcast(array.array("Q", [len(pickled)]), root, label=label, timeout=timeout)[0]
        received = self.broadcast(pickled if sends else bytearray(size), root, label=label, timeout=timeout)
        return cast(T, value if sends and not self.is_federated else from_pickle(received, self.is_federated))

    def allgather_object(self, value: T, /, *, label: str = "", timeout: float | None = None) -> list[T]:
        """Every rank's value, in rank order. They travel as pickles; in federated mode, of plain data only."""
        pickled, sizes = self.allgatherv(to_pickle(value), label=label, timeout=timeout)
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [from_pickle(memoryview(pickled)[start:end], self.is_federated) for start, end in bounds]

    def synchronize(self, *, label: str = "", timeout: float | None = None) -> None:
        """Checks that all ranks enqueued the same device calls, and waits for them."""
        self._native.synchronize(label, timeout)

    def nccl_communicator(self, device: int, *, label: str = "", timeout: float | None = None) -> int:
        """The address of the live `ncclComm_t` for `device`. A collective call; the handle stays Rallypoint's."""
        return self._native.nccl_communicator(device, label, timeout)

    def nccl_unique_id(self, *, label: str = "", timeout: float | None = None) -> bytes:
        """A fresh `ncclUniqueId`, the same on all ranks. A collective call."""
        return self._native.nccl_unique_id(label, timeout)

    def rejoin(self) -> None:
        """After "peer_lost", waits for the next generation. The rank and the world size may change."""
        self._native.rejoin()

    def checkpoint(self, state: Any, /) -> None:
        """Keeps a copy of `state`, bytes or an array on the host, which must be the same on all ranks."""
        view = Operand(state).view
        if view.is_on_device:
            raise invalid("a checkpoint must be on the host; copy the array there first")
        self._native.checkpoint(view)

    def restore(self, *, label: str = "", timeout: float | None = None) -> bytes | None:
        """The newest checkpoint that any member holds, or None if there never was one. A collective call."""
        return self._native.restore(label, timeout)

    def finish(self, *, label: str = "", timeout: float | None = None) -> None:
        """Commits the job: once this has returned on any rank, the job has succeeded."""
        self._native.finish(label, timeout)

    def recover(self, body: Callable[[bytes | None], T]) -> T:
        """Runs `body(restore())`, finishes, and returns its result. On "peer_lost", rejoins and does so again.

        Any other exception aborts the job with its text, and is raised on.
        """
        while True:
            try:
                result = body(self.restore())
                self.finish()
                return result
            except Exception as exception:
                if not (isinstance(exception, Error) and exception.code == "peer_lost" and self._try_to_rejoin()):
                    self.abort(describe(exception))
                    raise

    def _try_to_rejoin(self) -> bool:
        """False if this group is whole: the body may use others too, and their losses are not ours to recover from."""
        try:
            self.rejoin()
        except Error as error:
            if error.code == "invalid_argument":
                return False
            raise
        return True

    def print(self, text: object) -> None:
        """Shows a line at the tracker, or in the log without one."""
        self._native.print(encodable(str(text)))

    def abort(self, message: str) -> None:
        """Ends the job: every rank gets "aborted" with this text."""
        self._native.abort(encodable(str(message)))
        _logs.flush()

    def leave(self) -> None:
        """Ends this rank's part without waiting for the others. Leaving twice does nothing."""
        try:
            self._native.leave()
        finally:
            _logs.flush()

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        if exception is None or (isinstance(exception, SystemExit) and exception.code in (None, 0)):
            self.leave()
        else:
            self.abort(describe(exception))

    def __reduce__(self) -> str:
        raise TypeError("a communicator belongs to the process that joined, and cannot be pickled")
