"""Makes a group's collectives take effect on their tensors in the order in which they were started.

The library runs them in that order. But a list or a strided tensor is copied when its call starts, and is written only
afterwards, on another thread.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from rallypoint._request import Request
from rallypoint.torch._tensors import Tensor, values_of

_Span = tuple[int, int]


class OpenCalls(dict[Request[Any], list[_Span]]):
    """Each request, oldest first, with the memory that it writes. Any threads may use it at once."""

    def add(self, requests: Sequence[Request[Any]], outputs: Sequence[Tensor]) -> None:
        written = list(_spans(outputs))
        self.update(dict.fromkeys(requests, written))

    def finish_ended(self) -> None:
        """Once any call has ended, this leaves nothing of the earlier ones to be written."""
        for request in list(self):
            if not request.done():
                return
            self.pop(request, None)

    def wait_for_all(self) -> None:
        for request in list(self):
            request.wait()
            self.pop(request, None)

    def wait_for_writers_of(self, arguments: Sequence[object]) -> None:
        """Only for those, since the other ranks may not start a call until this one has gone on."""
        self.finish_ended()
        if not self:
            return
        used = list(_spans(arguments))
        for request, written in list(self.items()):
            if any(
                start < other_end and other_start < end for start, end in used for other_start, other_end in written
            ):
                request.wait()
        self.finish_ended()


def _spans(arguments: Sequence[Any]) -> Iterator[_Span]:
    """From the first to the last byte of each tensor among these, and in their lists."""
    for each in arguments:
        if isinstance(each, (list, tuple)):
            yield from _spans(each)
        elif not isinstance(each, torch.Tensor):
            continue
        elif each.is_sparse:  # It gets new memory, so only the tensor itself can be recognised.
            yield id(each), id(each) + 1
        elif (values := values_of(each)).numel():
            last = sum((length - 1) * stride for length, stride in zip(values.shape, values.stride(), strict=True))
            yield values.data_ptr(), values.data_ptr() + (last + 1) * values.element_size()
