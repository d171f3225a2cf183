"""Arrays on their way into a call."""

import collections
import math
from typing import Any

from rallypoint._arrays import framework_of, name_of
from rallypoint._error import Error, expect_op, invalid


class Operand:
    """An array as the library needs it: its own memory where that is dense, and otherwise a dense copy."""

    def __init__(self, data: Any, *, written: bool = False, op: str | None = None) -> None:
        self.framework = framework = framework_of(data)
        self.data = data
        self.writes_back = False
        self._copy = None
        framework.admit(data)
        self.view = framework.view(data)
        if not self.view.is_dense or framework.has_gaps(data):
            self._copy = framework.dense_copy(data)
            self.view = framework.view(self._copy)
            if not self.view.is_dense:
                raise Error("unsupported", f"{name_of(data)} has elements of a type that cannot be sent")
        try:
            if op is not None and not self.view.can_reduce(op):
                raise invalid(f"{name_of(data)} cannot be reduced with {op}; convert it to integers or floats")
        except TypeError:
            expect_op("op", op)
            raise
        if not written:
            return
        if framework.is_read_only(data, self.view):
            raise invalid(f"{name_of(data)} is read-only, and the result is written in place; pass a copy")
        if self._copy is not None and self._repeats_elements():
            raise invalid(f"{name_of(data)} repeats elements (its strides make them overlap); pass a copy")
        framework.note_write(data)
        self.writes_back = self._copy is not None

    @property
    def is_on_device(self) -> bool:
        return self.view.is_on_device

    def _repeats_elements(self) -> bool:
        if self.view.size == 0:
            return False
        shape = self.framework.shape(self.data)
        axes = zip(map(abs, self.framework.strides(self.data)), shape, strict=True)
        extent = self.view.size // math.prod(shape)
        for stride, length in sorted(axes):
            if length > 1 and stride < extent:
                return True
            extent += (length - 1) * stride
        return False

    def commit(self) -> None:
        """Puts the result into the caller's array. On a device this follows the collective in stream order."""
        if self.writes_back:
            self.framework.copy_back(self.data, self._copy)

    def explain(self, error: Error) -> None:
        """The library's errors say all that there is to say of one array."""


class ArraysInFlight:
    """Keeps device arrays until their calls are complete, since an allocator gives freed memory to its next user."""

    def __init__(self) -> None:
        self._calls: collections.deque[tuple[int, object]] = collections.deque()
        self._abandoned = 0

    def hold(self, arrays: object, enqueued: int, completed: int) -> None:
        """For the call that has just been enqueued. The counts are the communicator's."""
        while self._calls and self._calls[0][0] <= completed + self._abandoned:
            self._calls.popleft()
        self._calls.append((enqueued, arrays))

    def release(self, enqueued: int, completed: int) -> None:
        """Once no call is in flight. Those of a failed generation are never counted as completed."""
        self._calls.clear()
        self._abandoned = enqueued - completed
