"""The methods that PyTorch calls on a backend, under every name that a release gives them.

They hide the short forms that PyTorch's own groups have, such as `group.broadcast(tensor, 0)`, and so take those too:
a tensor in the place of a list of one, and a root, an operator or a timeout in the place of the options.
"""

import datetime
import types
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed import AllreduceOptions, ReduceOp

from rallypoint._error import Error
from rallypoint.torch import _moves, _reductions
from rallypoint.torch._errors import for_pytorch, unsupported
from rallypoint.torch._member import Member
from rallypoint.torch._reductions import OPERATORS
from rallypoint.torch._tensors import Tensor
from rallypoint.torch._work import Work

Tensors = Sequence[Tensor]

_KNOWS_IF_CALLER_WAITS = hasattr(AllreduceOptions, "asyncOp")


def _only(tensors: Any) -> Tensor:
    if isinstance(tensors, torch.Tensor):
        return tensors
    if len(tensors) != 1:
        raise for_pytorch(unsupported(f"{len(tensors)} tensors for each rank in this call", "pass one"))
    return tensors[0]


def _listed(tensors: Any) -> Tensors:
    """The one list in a list, which off the root may be missing."""
    listed: Tensors = _only(tensors) if tensors and not isinstance(tensors[0], torch.Tensor) else tensors
    return listed


def _options(positional: Sequence[Any], named: dict[str, Any]) -> Any:
    """PyTorch's options, or a stand-in made of a short form's arguments."""
    options = types.SimpleNamespace(reduceOp=ReduceOp.SUM, rootRank=0)
    for value in (*positional, *named.values()):
        if hasattr(value, "timeout"):
            return value
        if isinstance(value, (ReduceOp.RedOpType, ReduceOp)):
            options.reduceOp = value
        elif isinstance(value, datetime.timedelta):
            options.timeout = value
        elif value is not None:
            options.rootRank = value
    return options


class Methods:
    _member: Member

    def allreduce(self, tensors: Any, *how: Any, **named: Any) -> Work | None:
        member = self._member
        if how and type(options := how[0]) is AllreduceOptions:
            # The common call goes straight to C++, which turns down any tensor that needs more care.
            if _KNOWS_IF_CALLER_WAITS and not options.asyncOp and len(tensors) == 1 and not member.open_calls:
                native, op = member.native, OPERATORS.get(options.reduceOp.op)
                timeout = member.timeout_from(options.timeout)
                try:
                    if native and op and native.try_allreduce(tensors[0], None, op, "all_reduce", timeout):
                        member.calls += 1
                        return None
                except Error as error:
                    if error.code != "invalid_argument":  # The longer way explains those in PyTorch's words.
                        raise member.raised(error) from None
        else:
            options = _options(how, named)
        tensor = _only(tensors)
        return member.run(options, [tensor], _reductions.all_reduce, tensor, options.reduceOp)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, *how: Any, **named: Any) -> Work:
        options = _options(how, named)
        return self._member.run(options, tensors, _reductions.all_reduce_coalesced, tensors, options.reduceOp)

    def reduce(self, tensors: Any, *how: Any, **named: Any) -> Work:
        options, tensor = _options(how, named), _only(tensors)
        return self._member.run(options, [tensor], _reductions.reduce, tensor, options.rootRank, options.reduceOp)

    def reduce_scatter(self, outputs: Any, inputs: Any, *how: Any, **named: Any) -> Work:
        options, output = _options(how, named), _only(outputs)
        plan = _reductions.reduce_scatter
        return self._member.run(options, [output], plan, output, _listed(inputs), options.reduceOp)

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, *how: Any, **named: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [whole], *how, **named)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, *how: Any, **named: Any) -> Work:
        options = _options(how, named)
        return self._member.run(options, outputs, _reductions.reduce_scatter_single, outputs, inputs, options.reduceOp)

    def broadcast(self, tensors: Any, *how: Any, **named: Any) -> Work:
        options, tensor = _options(how, named), _only(tensors)
        return self._member.run(options, [tensor], _moves.broadcast, tensor, options.rootRank)

    def allgather(self, outputs: Any, inputs: Any, *how: Any, **named: Any) -> Work:
        outputs = _listed(outputs)
        return self._member.run(_options(how, named), outputs, _moves.all_gather, [outputs], [_only(inputs)])

    def allgather_coalesced(self, lists: Sequence[Tensors], inputs: Tensors, *how: Any, **named: Any) -> Work:
        outputs = [output for each in lists for output in each]
        return self._member.run(_options(how, named), outputs, _moves.all_gather_coalesced, lists, inputs)

    def all_gather_single(self, output: Tensor, mine: Tensor, *how: Any, **named: Any) -> Work:
        return self.all_gather_single_coalesced([output], [mine], *how, **named)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, *how: Any, **named: Any) -> Work:
        return self._member.run(_options(how, named), outputs, _moves.all_gather_single, outputs, inputs)

    def gather(self, outputs: Any, inputs: Any, *how: Any, **named: Any) -> Work:
        options, outputs = _options(how, named), _listed(outputs)
        return self._member.run(options, outputs, _moves.gather, outputs, _only(inputs), options.rootRank)

    def gather_single(self, output: Tensor, mine: Tensor, *how: Any, **named: Any) -> Work:
        options = _options(how, named)
        return self._member.run(options, [output], _moves.gather_single, output, mine, options.rootRank)

    def scatter(self, outputs: Any, inputs: Any, *how: Any, **named: Any) -> Work:
        options, output = _options(how, named), _only(outputs)
        return self._member.run(options, [output], _moves.scatter, output, _listed(inputs), options.rootRank)

    def alltoall(self, outputs: Tensors, inputs: Tensors, *how: Any, **named: Any) -> Work:
        return self._member.run(_options(how, named), outputs, _moves.all_to_all, outputs, inputs)

    def all_to_all_single(
        self, output: Tensor, whole: Tensor, output_rows: list[int], input_rows: list[int], *how: Any, **named: Any
    ) -> Work:
        plan = _moves.all_to_all_single
        return self._member.run(_options(how, named), [output], plan, output, whole, output_rows, input_rows)

    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced
    _reduce_scatter_base, reduce_scatter_tensor_coalesced = reduce_scatter_single, reduce_scatter_single_coalesced
    alltoall_base, gather_into_tensor = all_to_all_single, gather_single

    def barrier(self, *how: Any, **named: Any) -> Work:
        return self._member.run(_options(how, named), [], _moves.barrier, "")

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """Every barrier is monitored here: its error names who has not entered it."""
        limit = getattr(timeout, "timeout", timeout)  # The dispatcher passes options.
        if limit == datetime.timedelta(0):  # Here alone PyTorch means no wait by that, rather than no limit.
            limit = datetime.timedelta(milliseconds=1)
        self._member.run(_options([limit], {}), [], _moves.barrier, "monitored_barrier").wait()

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        return self._member.start_message(_moves.send, _only(tensors), dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        return self._member.start_message(_moves.recv, _only(tensors), srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._member.start_message(_moves.recv, _only(tensors), None, tag)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._member.timeout = timeout.total_seconds()

    _set_default_timeout = set_timeout

    def getBackendName(self) -> str:
        return "rallypoint"

    def _set_sequence_number_for_group(self) -> None:
        """The library numbers calls from 0 on every rank, so there is nothing to agree on."""

    def _get_sequence_number_for_group(self) -> int:
        return self._member.calls

    def shutdown(self) -> None:
        self._member.end()

    def abort(self) -> None:
        self._member.abort()
