"""One rank's membership of a group."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from rallypoint import _core, _endings, _logs, _objects, _scalars
from rallypoint._allgatherv import Rows
from rallypoint._arrays import PLAIN_CLASSES
from rallypoint._error import Error, describe, encodable, invalid, is_clean_exit
from rallypoint._operands import ArraysInFlight, Operand

if TYPE_CHECKING:
    from rallypoint._stats import Stats

T = TypeVar("T")
Op = Literal["sum", "mean", "max", "min", "bit_and", "bit_or", "bit_xor"]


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
        self._in_flight = ArraysInFlight()
        self._is_recovering = False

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
        from rallypoint._stats import Stats

        return Stats(*self._native.stats())

    def allreduce(self, data: T, /, op: Op = "sum", *, label: str = "", timeout: float | None = None) -> T:
        """Reduces an array, or a list of arrays as one call, in place, and returns it. A number gives a new one."""
        kind = type(data)
        if kind in PLAIN_CLASSES and self._native.try_allreduce(data, PLAIN_CLASSES[kind], op, label, timeout):
            return data
        if _scalars.is_number(data):
            return cast(T, self._allreduce_number(data, op, label, timeout))
        if isinstance(data, list | tuple):
            self._allreduce_list(data, op, label, timeout)
            return cast(T, data)
        operand = Operand(data, written=True, op=op)
        try:
            self._native.allreduce(operand.view, op, label, timeout)
        finally:
            self._hold(operand.view, operand)
        operand.commit()
        return data

    def _hold(self, view: _core.View, *arrays: object) -> None:
        if view.is_on_device:
            self._in_flight.hold(arrays, *self._native.stats()[-2:])

    def _release_arrays(self) -> None:
        self._in_flight.release(*self._native.stats()[-2:])

    def _allreduce_number(self, number: Any, op: Op, label: str, timeout: float | None) -> Any:
        def reduce(values: Any, how: Op, stated_type: str | None = None, name: str = label) -> Any:
            if stated_type is None:
                return self.allreduce(values, how, label=name, timeout=timeout)
            view = _core.View(values)
            view.type = stated_type
            self._native.allreduce(view, how, name, timeout)
            return values

        return _scalars.allreduce(number, op, self._native.world_size, reduce)

    def _allreduce_list(self, arrays: Sequence[object], op: Op, label: str, timeout: float | None) -> None:
        operands = [Operand(item, written=True, op=op) for item in arrays]
        views = [operand.view for operand in operands]
        spans = sorted((view.address, view.size) for view in views if view.size)
        overlap = any(start + size > following for (start, size), (following, _) in itertools.pairwise(spans))
        if overlap or len(set(map(id, arrays))) < len(arrays):
            raise invalid("two arrays in the list share memory, which would be reduced twice; list each only once")
        try:
            self._native.allreduce_list(views, op, label, timeout)
        finally:
            if views:
                self._hold(views[0], operands)
        for operand in operands:
            operand.commit()

    def broadcast(self, data: T, /, root: int = 0, *, label: str = "", timeout: float | None = None) -> T:
        """Overwrites an array with `root`'s, and returns it. For a number, returns `root`'s."""
        kind = type(data)
        if kind in PLAIN_CLASSES and self._native.try_broadcast(data, PLAIN_CLASSES[kind], root, label, timeout):
            return data
        if _scalars.is_number(data):
            return cast(T, self.broadcast_object(self._portable(data), root, label=label, timeout=timeout))
        receives = root != self.rank
        operand = Operand(data, written=receives)
        try:
            self._native.broadcast(operand.view, root, label, timeout)
        finally:
            self._hold(operand.view, operand)
        if receives:
            operand.commit()
        return data

    def allgather(self, data: Any, /, *, label: str = "", timeout: float | None = None) -> Any:
        """Every rank's array, as a new one of the same kind with shape `(world_size, *data.shape)`.

        For a number, a list of the ranks' numbers.
        """
        if _scalars.is_number(data):
            return self.allgather_object(self._portable(data), label=label, timeout=timeout)
        mine = Operand(data)
        shape = mine.framework.shape(data)
        if mine.view.type:
            mine.view.shape = str(shape)
        result = mine.framework.empty(data, (self.world_size, *shape))
        try:
            self._native.allgather(mine.view, mine.framework.view(result), label, timeout)
        finally:
            self._hold(mine.view, mine, result)
        return result

    def _portable(self, number: Any) -> Any:
        """NumPy's scalars are not plain data."""
        return number.item() if self.is_federated and hasattr(number, "item") else number

    def allgatherv(self, data: T, /, *, label: str = "", timeout: float | None = None) -> tuple[T, list[int]]:
        """Joins arrays that differ in length along their first axis. Returns the whole, and each rank's length.

        An empty part may have any type and shape; its rank's result takes the others'.
        """
        rows = Rows(data)
        try:
            lengths = rows.gather(self._native, label, timeout)
        finally:
            self._hold(rows.view, rows)
        return rows.whole, lengths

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
        try:
            self._native.reduce_scatter(source.view, result.view, op, counts, label, timeout)
        finally:
            self._hold(source.view, source, result)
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
        """A copy of `root`'s value, on every rank. It travels as a pickle; in federated mode, only plain data does."""
        return cast(T, _objects.broadcast(self._native, value, root, label, timeout))

    def allgather_object(self, value: T, /, *, label: str = "", timeout: float | None = None) -> list[T]:
        """Every rank's value, in rank order. They travel as pickles; in federated mode, only plain data does."""
        return _objects.allgather(self._native, value, label, timeout)

    def synchronize(self, *, label: str = "", timeout: float | None = None) -> None:
        """Checks that all ranks enqueued the same device calls, and waits for them."""
        self._native.synchronize(label, timeout)
        self._release_arrays()

    def nccl_communicator(self, device: int, *, label: str = "", timeout: float | None = None) -> int:
        """The address of the live `ncclComm_t` for `device`. A collective call; the handle stays Rallypoint's."""
        return self._native.nccl_communicator(device, label, timeout)

    def nccl_unique_id(self, *, label: str = "", timeout: float | None = None) -> bytes:
        """A fresh `ncclUniqueId`, the same on all ranks. A collective call."""
        return self._native.nccl_unique_id(label, timeout)

    def can_rejoin(self) -> bool:
        """Whether this group has failed in a way that `rejoin` may follow."""
        return self._native.can_rejoin()

    def rejoin(self) -> None:
        """After "peer_lost", waits for the next generation. The rank and the world size may change."""
        self._native.rejoin()
        self._release_arrays()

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
        """Commits the work: once this has returned on any rank, nothing is done again. The job can still fail."""
        self._native.finish(label, timeout)
        self._release_arrays()

    def recover(self, body: Callable[[bytes | None], T]) -> T:
        """Runs `body(restore())`, finishes, and returns its result. On "peer_lost", rejoins and does so again.

        Any other exception aborts the job with its text, and is raised on.
        """
        if self._is_recovering:
            raise invalid("recover was called inside recover, whose work it would commit too soon; do all in one")
        self._is_recovering = True
        try:
            return self._recover(body)
        finally:
            self._is_recovering = False

    def _recover(self, body: Callable[[bytes | None], T]) -> T:
        while True:
            has_begun = False
            try:
                state = self.restore()
                has_begun = True
                result = body(state)
                self.finish()
                return result
            except BaseException as exception:
                if not (isinstance(exception, Error) and self._native.can_recover_from(exception.code)):
                    if has_begun and not is_clean_exit(exception):
                        self.abort(describe(exception))
                    raise
            self.rejoin()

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
            self._in_flight = ArraysInFlight()
            _endings.note_end(self)
        finally:
            _logs.flush()

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        if exception is None or is_clean_exit(exception):
            self.leave()
        else:
            self.abort(describe(exception))

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # This module's names may be gone by then.
            _endings.note_drop(self)

    def __reduce__(self) -> str:
        raise TypeError("a communicator belongs to the process that joined, and cannot be pickled")
