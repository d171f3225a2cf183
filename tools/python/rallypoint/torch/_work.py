"""PyTorch's handle on a call that has been started."""

from __future__ import annotations

import datetime
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from rallypoint._error import Error
from rallypoint.torch._errors import DistBackendError

if TYPE_CHECKING:
    from rallypoint._request import Request
    from rallypoint.torch._member import Member, Step
    from rallypoint.torch._tensors import Tensor

VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


class Work(dist.Work):  # type: ignore[misc]
    """It has no requests if the call has already ended. Several are those of one group, and end in order."""

    def __init__(self, member: Member, requests: Sequence[Request[Any]], outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._member, self._requests, self._outputs = member, requests, list(outputs)
        self._future: Any = None

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """As on Gloo, a `timeout` of zero is none, and one that passes raises without ending the call."""
        limit = timeout.total_seconds() if timeout else 0
        deadline = time.monotonic() + limit if limit > 0 else None
        try:
            for request in self._requests:
                request.wait(deadline and max(0.0, deadline - time.monotonic()))
        except Error as error:
            raise self._member.raised(error) from None
        except TimeoutError:
            message = f"the wait timed out after {limit:g} s; the call goes on, and may be waited for again"
            raise DistBackendError("timeout", message) from None
        self._member.open_calls.finish_ended()
        return True

    def is_completed(self) -> bool:
        if not all(request.done() for request in self._requests):
            return False
        self._member.open_calls.finish_ended()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> DistBackendError | None:
        try:
            if self.is_completed():
                self.wait()
        except DistBackendError as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Any:
        """Its value is the list of outputs. Its callbacks run on threads that may start calls and wait for them."""
        if self._future is None:
            self._future = self._new_future()
            self._wait_at_end_of_backward()
        return self._future

    def _wait_at_end_of_backward(self) -> None:
        """DDP waits for its futures in C++, which drops an error's class and ignores Ctrl-C. This comes first."""
        if torch._C._current_graph_task_id() != -1:
            torch.autograd.Variable._execution_engine.queue_callback(self.wait)

    def _new_future(self) -> Any:
        future, member, requests, outputs = torch.futures.Future(), self._member, self._requests, self._outputs
        if not requests:
            future.set_result(outputs)
            return future

        def complete(_last: object) -> None:
            try:
                for request in requests:
                    request.wait()
            except Error as error:
                future.set_exception(member.raised(error))
            else:
                member.open_calls.finish_ended()
                future.set_result(outputs)

        # Older C++ takes an exception that Python has set for the value, and crashes. It sees a callback that raises.
        given_out = future if VERSION >= (2, 16) else future.then(lambda ended: ended.value())
        requests[-1].on_done(complete)
        return given_out


class MessageWork(Work):
    """A send or a receive, which may stand for any time. As on Gloo, the group's timeout counts only in `wait`."""

    def __init__(self, member: Member, request: Request[Any], tensor: Tensor, step: Step) -> None:
        super().__init__(member, [request], [tensor])
        self._step = step

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        if timeout or not self._member.timeout:
            return super().wait(timeout)
        try:
            self._requests[0].wait(self._member.timeout)
            return True
        except Error as error:
            raise self._member.raised(error) from None
        except TimeoutError:
            pass
        raise self._member.give_up_on(self._step)

    def source_rank(self) -> int:
        self.wait()
        if (sender := self._requests[0].wait()) is None:
            raise DistBackendError("invalid_argument", "a send has no source rank")
        return int(sender)

    _source_rank = source_rank

    def _wait_at_end_of_backward(self) -> None:
        """Its other end may come only after that."""
