"""PyTorch's reducing collectives, each as the steps that the library runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed import ReduceOp

from rallypoint._core import Communicator, View
from rallypoint._error import invalid
from rallypoint.torch import _tensors
from rallypoint.torch._errors import unsupported
from rallypoint.torch._member import Step
from rallypoint.torch._tensors import COMPLEX_TYPES, INTEGER_TYPES, REAL_TYPES, Staging, Tensor

OPERATORS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "mean",
    ReduceOp.PRODUCT: "product",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "bit_and",
    ReduceOp.BOR: "bit_or",
    ReduceOp.BXOR: "bit_xor",
}
_ORDERED_TYPES = REAL_TYPES | INTEGER_TYPES | {torch.bool}
_TYPES_FOR = {
    ReduceOp.SUM: _ORDERED_TYPES | COMPLEX_TYPES,
    **dict.fromkeys((ReduceOp.AVG, ReduceOp.PREMUL_SUM), REAL_TYPES | COMPLEX_TYPES),
    **dict.fromkeys((ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX), _ORDERED_TYPES),
    **dict.fromkeys((ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR), INTEGER_TYPES | {torch.bool}),
}


def _operator(op: Any, tensor: Tensor) -> tuple[str, Any]:
    """The library's operator for a `ReduceOp`, and what to multiply by first, or None."""
    kind = getattr(op, "op", op)
    if tensor.dtype not in _TYPES_FOR.get(kind, ()):
        raise unsupported(f"ReduceOp.{getattr(kind, 'name', kind)} on {tensor.dtype}", "convert the tensor first")
    if kind == ReduceOp.PREMUL_SUM:
        factor = op.__getstate__()[1]  # Older releases show it in no other way.
        return "sum", factor.item() if isinstance(factor, torch.Tensor) else factor
    # Adding the bytes would give values that are neither true nor false.
    return "max" if tensor.dtype is torch.bool and kind == ReduceOp.SUM else OPERATORS[kind], None


def _in_place(staging: Staging, tensor: Tensor, factor: Any, *, written: bool = True) -> View:
    if factor is None:
        return staging.view(tensor, written=written)
    values = _tensors.values_of(tensor)
    scaled = values * factor
    view = staging.view(scaled, written=written)
    if written:
        staging.then(lambda: _overwrite(values, scaled))
    return view


def _overwrite(tensor: Tensor, values: Tensor) -> None:
    with torch.inference_mode():
        tensor.copy_(values)


def all_reduce(native: Communicator, tensor: Tensor, op: Any) -> list[Step]:
    if tensor.is_sparse:
        return _all_reduce_sparse(native, tensor, op)
    staging, (name, factor) = Staging(), _operator(op, tensor)
    return [Step(native.allreduce, (_in_place(staging, tensor, factor), name, "all_reduce"), staging)]


def all_reduce_coalesced(native: Communicator, tensors: Sequence[Tensor], op: Any) -> list[Step]:
    """One call, unless a sum of bools needs an operator of its own."""
    by_operator: dict[str, tuple[list[View], Staging]] = {}
    for tensor in tensors:
        name, factor = _operator(op, tensor)
        views, staging = by_operator.setdefault(name, ([], Staging()))
        views.append(_in_place(staging, tensor, factor))
    return [
        Step(native.allreduce_list, (views, "", name, "all_reduce"), staging)
        for name, (views, staging) in by_operator.items()
    ]


def _all_reduce_sparse(native: Communicator, tensor: Tensor, op: Any) -> list[Step]:
    """Gathers every rank's entries, as rows of an index and its values, and adds them up in rank order."""
    _tensors.expect_cpu(tensor)
    name, _ = _operator(op, tensor)
    if getattr(op, "op", op) not in (ReduceOp.SUM, ReduceOp.AVG):
        raise unsupported("this ReduceOp on sparse tensors", "use SUM or AVG, or a dense tensor")
    mine, axes = tensor.detach().coalesce(), tensor.sparse_dim()
    value_shape = tensor.shape[axes:]
    widths = [axes * torch.int64.itemsize, value_shape.numel() * tensor.element_size()]
    parts = zip((mine.indices().t(), mine.values()), widths, strict=True)
    rows = torch.cat([_flat_copy(part).view(torch.uint8).view(mine._nnz(), width) for part, width in parts], dim=1)
    staging, gathered = Staging(), [rows.new_empty(0)]

    def allocate(total: int, _type: str, _shape: str) -> View:
        gathered[0] = rows.new_empty(total)
        return staging.view(gathered[0])

    def add_up() -> None:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            count = len(gathered[0]) // max(1, sum(widths))
            indices, values = map(_flat_copy, gathered[0].view(count, sum(widths)).split(widths, dim=1))
            indices = indices.view(torch.int64).view(count, axes).t()
            values = values.view(tensor.dtype).view(count, *value_shape)
            entries = torch.sparse_coo_tensor(indices, values, tensor.shape, device="cpu", check_invariants=False)
            total = entries.coalesce()
            tensor.copy_(total / native.world_size if name == "mean" else total)

    staging.then(add_up)
    layout = f"sparse {_tensors.type_name(tensor)} with {axes} sparse axes", str(tuple(tensor.shape)), sum(widths)
    values = staging.view(rows), layout, False, allocate, f"sparse all_reduce ({name})"
    return [Step(native.allgatherv, values, staging)]


def _flat_copy(tensor: Tensor) -> Tensor:
    """In new memory, whose alignment and stride allow a view of another type."""
    flat = tensor.new_empty(tensor.numel() + 1)[: tensor.numel()]
    flat.view(tensor.shape).copy_(tensor)
    return flat


def reduce(native: Communicator, tensor: Tensor, root: int, op: Any) -> list[Step]:
    staging, (name, factor) = Staging(), _operator(op, tensor)
    view = _in_place(staging, tensor, factor, written=root == native.rank)
    return [Step(native.reduce, (view, name, root, ""), staging)]


def reduce_scatter(native: Communicator, output: Tensor, inputs: Sequence[Tensor], op: Any) -> list[Step]:
    if len(inputs) != native.world_size:
        raise invalid(f"reduce_scatter got {len(inputs)} inputs; expected {native.world_size}, one for each rank")
    _tensors.expect_one_type("reduce_scatter", [output, *inputs])
    _tensors.expect_shape("reduce_scatter", "the output", output, inputs[native.rank].shape)
    counts = [each.numel() for each in inputs]
    if len(set(counts)) > 1:
        return [_reduce_scatter(native, output, _tensors.join(inputs), op, counts)]
    for each in inputs:
        _tensors.expect_shape("reduce_scatter", "an input", each, output.shape)
    return [_reduce_scatter(native, output, _tensors.join(inputs), op, None)]


def reduce_scatter_single(
    native: Communicator, outputs: Sequence[Tensor], inputs: Sequence[Tensor], op: Any
) -> list[Step]:
    steps = []
    for output, whole in _tensors.pairs("reduce_scatter", outputs, inputs):
        _tensors.expect_blocks("reduce_scatter", "the input", whole, output, native.world_size)
        steps.append(_reduce_scatter(native, output, whole, op, None))
    return steps


def _reduce_scatter(native: Communicator, output: Tensor, whole: Tensor, op: Any, counts: list[int] | None) -> Step:
    staging, (name, factor) = Staging(), _operator(op, whole)
    source, result = _in_place(staging, whole, factor, written=False), staging.view(output, written=True)
    source.shape = "" if counts else result.shape  # A block's shape is the same in the list form and the tensor form.
    return Step(native.reduce_scatter, (source, result, name, counts, ""), staging)
