"""Tensors on their way into a call."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.utils.dlpack import to_dlpack

from rallypoint._core import View
from rallypoint._error import Error, invalid, wrong_type
from rallypoint._operands import Operand
from rallypoint._rows import squeezed
from rallypoint.torch._errors import unsupported

Tensor: TypeAlias = Any

_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
REAL_TYPES = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
COMPLEX_TYPES = frozenset({torch.complex32, torch.complex64, torch.complex128})
INTEGER_TYPES = frozenset(
    {torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64}
)
_NUMBER_TYPES = REAL_TYPES | COMPLEX_TYPES | INTEGER_TYPES | {torch.bool}
_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Staging:
    """One call's tensors as the library needs them, and what is left to do once it has succeeded.

    Unlike Rallypoint's own calls, and like PyTorch's backends, it leaves a tensor's version as it is. Programs rely on
    that when they reduce in place what autograd has saved.
    """

    is_on_device = False

    def __init__(self) -> None:
        self.writes = self.writes_back = False
        self._sequels: list[Callable[[], object]] = []

    def view(self, tensor: Tensor, *, written: bool = False) -> View:
        """Of the tensor's own memory where that is dense, and otherwise of a copy."""
        self.writes |= written
        if _lies_as_it_reads(tensor) and (view := View(to_dlpack(tensor), 0)).is_dense:
            return view
        values = values_of(tensor)
        dtype = values.dtype
        # DLPack lacks the rarer types in some releases, and a call that only moves them needs only their size.
        movable = values if dtype in _NUMBER_TYPES else values.view(_INTEGER_OF_SIZE[dtype.itemsize])
        operand = Operand(movable, written=written)
        operand.view.type = type_name(values)
        if operand.writes_back:
            self.then(operand.commit)
        return operand.view

    def view_apart_from(self, output: View | None, tensor: Tensor, own_block: int | None = None) -> View:
        """Of an input, which is copied if it lies in the output, unless it is exactly this rank's block of that."""
        view = self.view(tensor)
        if output is None:
            return view
        offset = view.address - output.address
        if -view.size < offset < output.size and (own_block is None or offset != own_block * view.size):
            return self.view(values_of(tensor).clone())
        return view

    def joined(self, tensors: Sequence[Tensor]) -> View:
        """Of a flat copy of these inputs, one after another."""
        return self.view(join(tensors))

    def room_for(self, tensors: Sequence[Tensor]) -> View:
        """Of flat memory, from which these outputs are filled in turn."""
        outputs = [values_of(tensor) for tensor in tensors]
        for output in outputs:
            if any(stride == 0 and length > 1 for stride, length in zip(output.stride(), output.shape, strict=True)):
                raise invalid("an output repeats elements (its strides make them overlap); pass a copy")
        counts = [output.numel() for output in outputs]
        room = outputs[0].new_empty(sum(counts))

        def fill() -> None:
            with torch.inference_mode():  # The only mode in which every tensor may be written.
                for output, part in zip(outputs, room.split(counts), strict=True):
                    output.copy_(part.view(output.shape))

        self.then(fill)
        return self.view(room)

    def then(self, sequel: Callable[[], object]) -> None:
        self.writes = self.writes_back = True
        self._sequels.append(sequel)

    def commit(self) -> None:
        for sequel in self._sequels:
            sequel()

    def explain(self, error: Error) -> None:
        """The library's errors say all that there is to say."""


def _lies_as_it_reads(tensor: Tensor) -> bool:
    return (
        type(tensor) in _PLAIN_CLASSES
        and tensor.is_cpu
        and tensor.dtype in _NUMBER_TYPES
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg() or tensor.is_conj())
    )


def values_of(tensor: Tensor) -> Tensor:
    """A plain tensor on the same memory, which autograd does not follow."""
    if type(tensor) not in _PLAIN_CLASSES:
        tensor = _unwrapped(tensor)
    expect_cpu(tensor)
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        form = "quantized" if tensor.is_quantized else "nested" if tensor.is_nested else tensor.layout
        raise unsupported(f"{form} tensors in this call", "pass a dense one (only all_reduce takes torch.sparse_coo)")
    return tensor.data


def _unwrapped(tensor: Tensor) -> Tensor:
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    if not isinstance(tensor, torch.Tensor):
        raise wrong_type("the data", tensor, "a tensor")
    if isinstance(tensor, AsyncCollectiveTensor):
        return tensor.wait()
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise unsupported(f"a {type(tensor).__name__}, whose memory may not hold its values", "pass a plain tensor")
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.data


def expect_cpu(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        remedy = 'from PyTorch 2.16, give that device a backend of its own, as in "cpu:rallypoint,cuda:nccl"'
        raise unsupported(f"tensors on {tensor.device}, only those on the CPU", remedy)


def join(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([values_of(tensor).reshape(-1) for tensor in tensors])


def pairs(call: str, outputs: Sequence[Any], inputs: Sequence[Tensor]) -> list[tuple[Any, Tensor]]:
    if len(outputs) != len(inputs):
        raise invalid(f"{call} got {len(outputs)} outputs for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


def type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def expect_one_type(call: str, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            types = f"{type_name(tensors[0])} and {type_name(tensor)}"
            raise invalid(f"{call} got tensors of {types}; they must have the same dtype")


def expect_shape(call: str, role: str, tensor: Tensor, expected: Sequence[int]) -> None:
    """As between ranks, a flat tensor fits any shape of its size, and axes of length 1 do not count."""
    given, expected = tuple(tensor.shape), tuple(expected)
    are_shaped = len(given) > 1 and len(expected) > 1
    if math.prod(given) != math.prod(expected) or (are_shaped and squeezed(given) != squeezed(expected)):
        raise invalid(f"{role} of {call} has shape {given}; expected {expected}")


def expect_blocks(call: str, role: str, whole: Tensor, block: Tensor, ranks: int) -> None:
    """Only the sizes, since PyTorch's own code joins blocks along whichever axis suits it."""
    expect_one_type(call, (whole, block))
    if whole.numel() != ranks * block.numel():
        blocks = f"{ranks} blocks of shape {tuple(block.shape)}, one for each rank"
        raise invalid(f"{role} of {call} has shape {tuple(whole.shape)}; expected {blocks}")
