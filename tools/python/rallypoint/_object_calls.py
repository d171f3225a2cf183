"""The collectives on Python objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from rallypoint import _objects
from rallypoint._calls import Calls

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rallypoint._calls import Blocking, Started
    from rallypoint._request import Request

T = TypeVar("T")


class ObjectCalls(Calls):
    @overload
    def broadcast_object(self, value: T | None = ..., /, root: int = ..., **options: Unpack[Blocking]) -> T: ...
    @overload
    def broadcast_object(self, value: T | None = ..., /, root: int = ..., **options: Unpack[Started]) -> Request[T]: ...
    def broadcast_object(
        self,
        value: Any = None,
        /,
        root: int = 0,
        *,
        label: str = "",
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """A copy of `root`'s value, on every rank. It travels as a pickle; in federated mode, only plain data does.

        Unlike in other calls, all ranks must give the same `async_op`.
        """
        return _objects.broadcast(self, value, root, label, timeout, async_op)

    @overload
    def allgather_object(self, value: T, /, **options: Unpack[Blocking]) -> list[T]: ...
    @overload
    def allgather_object(self, value: T, /, **options: Unpack[Started]) -> Request[list[T]]: ...
    def allgather_object(
        self, value: Any, /, *, label: str = "", timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Every rank's value, in rank order. They travel as pickles; in federated mode, only plain data does."""
        return _objects.allgather(self, value, label, timeout, async_op)

    def gather_object(
        self, value: Any, /, root: int = 0, *, label: str = "", timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """`allgather_object` for `root` alone. The others get None."""
        return _objects.gather(self, value, root, label, timeout, async_op)

    def scatter_object(
        self,
        values: Iterable[Any] | None = None,
        /,
        root: int = 0,
        *,
        label: str = "",
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns to rank r a copy of `root`'s `values[r]`. The others' `values` are ignored."""
        return _objects.scatter(self, values, root, label, timeout, async_op)

    @overload
    def alltoall_object(self, values: Iterable[T], /, **options: Unpack[Blocking]) -> list[T]: ...
    @overload
    def alltoall_object(self, values: Iterable[T], /, **options: Unpack[Started]) -> Request[list[T]]: ...
    def alltoall_object(
        self, values: Iterable[Any], /, *, label: str = "", timeout: float | None = None, async_op: bool = False
    ) -> Any:
        """Sends `values[r]` to rank r, and returns what each rank sent here, in rank order."""
        return _objects.alltoall(self, values, label, timeout, async_op)
