"""Every call on three ranks, against values that each rank computes for itself. The argument is the backend."""

import datetime
import functools
import itertools
import os
import pickle
import sys
import warnings

import forked
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import rallypoint

warnings.simplefilter("ignore", FutureWarning)

IS_DIRECT = sys.argv[1] == "rallypoint"
REALS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
FOLDS = {
    ReduceOp.SUM: (torch.add, [*REALS, *INTEGERS, *COMPLEX, torch.bool]),
    ReduceOp.PRODUCT: (torch.mul, [*REALS, *INTEGERS, torch.bool]),
    ReduceOp.MIN: (torch.minimum, [*REALS, *INTEGERS, torch.bool]),
    ReduceOp.MAX: (torch.maximum, [*REALS, *INTEGERS, torch.bool]),
    ReduceOp.BAND: (torch.bitwise_and, [*INTEGERS, torch.bool]),
    ReduceOp.BOR: (torch.bitwise_or, [*INTEGERS, torch.bool]),
    ReduceOp.BXOR: (torch.bitwise_xor, [*INTEGERS, torch.bool]),
}
LAYOUTS = {
    "dense": lambda tensor: tensor.clone(),
    "with gaps": lambda tensor: torch.stack([tensor, tensor], dim=-1)[..., 1],
    "transposed": lambda tensor: tensor.transpose(0, -1).contiguous().transpose(0, -1),
    "parameter": lambda tensor: torch.nn.Parameter(tensor.clone()),
}


def data(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums and products are exact in every type."""
    values = torch.randint(0, 2 if dtype is torch.bool else 5, shape, generator=torch.Generator().manual_seed(seed))
    return values.to(dtype) * (1 + 2j) if dtype.is_complex else values.to(dtype)


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def blocking(call, *arguments, **keywords):
    assert call(*arguments, **keywords) is None


def started(call, *arguments, **keywords):
    call(*arguments, **keywords, async_op=True).wait()


def variants():
    return itertools.product((blocking, started), LAYOUTS.values())


def refused(code, text, call, *arguments, **keywords):
    with pytest.raises(dist.DistBackendError, match=text) as caught:
        call(*arguments, **keywords)
    assert isinstance(caught.value, rallypoint.Error)
    assert caught.value.code == pickle.loads(pickle.dumps(caught.value)).code == code


def check_every_operator_on_every_type(rank, size):
    for (op, (fold, dtypes)), run in itertools.product(FOLDS.items(), (blocking, started)):
        for dtype in dtypes:
            everyone = [data(each, 4 * size, dtype=dtype) for each in range(size)]
            expected = functools.reduce(fold, everyone)
            run(dist.all_reduce, mine := everyone[rank].clone(), op)
            same(mine.view(torch.uint8), expected.view(torch.uint8))
            run(dist.reduce, mine := everyone[rank].clone(), 1, op)
            same(mine, expected if rank == 1 else everyone[rank])
            run(dist.reduce_scatter_tensor, block := torch.empty(4, dtype=dtype), everyone[rank], op)
            same(block, expected.chunk(size)[rank])


def check_averages_and_scaled_sums(rank, size):
    for dtype, run in itertools.product(REALS + COMPLEX, (blocking, started)):
        everyone = [data(each, 2 * size, dtype=dtype) * size for each in range(size)]
        ops = [(ReduceOp.AVG, sum(everyone) / size)]
        ops += [(dist._make_nccl_premul_sum(factor), sum(everyone) / 2) for factor in (0.5, torch.tensor([0.5]))]
        for op, expected in ops:
            run(dist.all_reduce, mine := everyone[rank].clone(), op)
            same(mine, expected)
            run(dist.reduce, mine := everyone[rank].clone(), 2, op)
            same(mine, expected if rank == 2 else everyone[rank])
            run(dist.reduce_scatter_tensor, block := torch.empty(2, dtype=dtype), mine := everyone[rank].clone(), op)
            same([block, mine], [expected.chunk(size)[rank], everyone[rank]])


def check_reductions_in_every_layout(rank, size):
    for (run, laid_out), shape in itertools.product(variants(), [(2, 3), (0, 3), (300, 301)]):
        everyone = [data(each, size, *shape) for each in range(size)]
        run(dist.all_reduce, mine := laid_out(everyone[rank]))
        same(mine, sum(everyone))
        run(dist.all_reduce_coalesced, parts := [laid_out(part) for part in everyone[rank]])
        same(parts, list(sum(everyone)))
        run(dist.reduce_scatter, block := laid_out(torch.zeros(shape)), [laid_out(part) for part in everyone[rank]])
        same(block, sum(everyone)[rank])
        run(dist.reduce_scatter_tensor, block := laid_out(torch.zeros(shape)), laid_out(everyone[rank]))
        same(block, sum(everyone)[rank])
    dist.all_reduce(number := torch.tensor(rank))
    assert number == sum(range(size))


def check_moves_in_every_layout(rank, size):
    for (run, laid_out), shape in itertools.product(variants(), [(2, 3), (0, 3), (300, 301)]):
        everyone = [data(each, *shape) for each in range(size)]

        def blank(*leading, laid_out=laid_out, shape=shape):
            return laid_out(torch.full((*leading, *shape), -1.0))

        run(dist.broadcast, mine := laid_out(everyone[rank]), 2)
        same(mine, everyone[2])
        run(dist.all_gather, parts := [blank() for _ in range(size)], laid_out(everyone[rank]))
        same(parts, everyone)
        run(dist.all_gather_into_tensor, whole := blank(size), laid_out(everyone[rank]))
        same(whole, torch.stack(everyone))
        lists = [[blank(), blank(2)] for _ in range(size)]
        run(dist.all_gather_coalesced, lists, [laid_out(everyone[rank]), torch.stack([everyone[rank]] * 2)])
        same(lists, [[each, torch.stack([each] * 2)] for each in everyone])
        parts = [blank() for _ in range(size)] if rank == 1 else None
        run(dist.gather, laid_out(everyone[rank]), parts, 1)
        same(parts, everyone if rank == 1 else None)
        if hasattr(dist, "gather_single"):
            run(dist.gather_single, laid_out(everyone[rank]), whole := blank(size), 1)
            same(whole, torch.stack(everyone) if rank == 1 else blank(size).data)
        run(dist.scatter, mine := blank(), [laid_out(each) for each in everyone] if rank == 1 else None, 1)
        same(mine, everyone[rank])
        sent, expected = [everyone[to] + rank for to in range(size)], [everyone[rank] + each for each in range(size)]
        run(dist.all_to_all, parts := [blank() for _ in range(size)], [laid_out(each) for each in sent])
        same(parts, expected)
        run(dist.all_to_all_single, whole := blank(size), laid_out(torch.stack(sent)))
        same(whole, torch.stack(expected))


def check_moves_of_every_type(rank, size):
    for dtype in [*REALS, *INTEGERS, *COMPLEX, torch.bool, torch.uint16, torch.float8_e4m3fn, torch.float8_e5m2]:
        everyone = [data(each, 3, 2, dtype=dtype) for each in range(size)]
        dist.all_gather_into_tensor(whole := torch.empty(size * 3, 2, dtype=dtype), everyone[rank])
        dist.all_gather(parts := [torch.empty(3, 2, dtype=dtype) for _ in range(size)], everyone[rank])
        dist.scatter(mine := torch.empty(2, 3, dtype=dtype).t(), everyone if rank == 0 else None, 0)
        for found, expected in ((whole, torch.cat(everyone)), (torch.cat(parts), whole), (mine, everyone[rank])):
            same(found.contiguous().view(torch.uint8), expected.view(torch.uint8))


def check_parts_of_different_sizes(rank, size):
    everyone = [data(each, each, 2) for each in range(size)]
    dist.all_gather(parts := [torch.empty(each, 2) for each in range(size)], everyone[rank])
    same(parts, everyone)
    dist.reduce_scatter(block := torch.empty(rank, 2), [each + rank for each in everyone])
    same(block, everyone[rank] * size + sum(range(size)))
    sent = [data(10 * rank + to, rank + to, 2) for to in range(size)]
    expected = [data(10 * each + rank, rank + each, 2) for each in range(size)]
    dist.all_to_all(parts := [torch.empty_like(each) for each in expected], sent)
    same(parts, expected)
    rows = [rank + each for each in range(size)]
    dist.all_to_all_single(whole := torch.empty(sum(rows), 2), torch.cat(sent), rows, rows)
    same(whole, torch.cat(expected))
    listed = [1] * size if rank == 0 else None
    dist.all_to_all_single(whole := torch.empty(size), torch.full([size], float(rank)), listed, listed)
    assert whole.tolist() == list(range(size))


def check_gathering_and_scattering_in_place(rank, size):
    whole = torch.zeros(size, 4)
    dist.all_gather_into_tensor(whole, whole[rank].fill_(rank + 1))
    same(whole, torch.arange(1.0, size + 1)[:, None].expand(size, 4))
    dist.reduce_scatter_tensor(whole[rank], whole)
    same(whole[rank], torch.full([4], size * (rank + 1.0)))


def check_inputs_that_lie_in_the_output(rank, size):
    for run in (blocking, started):
        run(dist.all_gather_into_tensor, whole := torch.full([2 * size], rank), whole[:2])
        assert whole.tolist() == [0, 0, 1, 1, 2, 2]
        run(dist.all_to_all_single, whole := torch.arange(size) + 10 * rank, whole)
        assert whole.tolist() == [rank + 10 * each for each in range(size)]
        run(dist.reduce_scatter_tensor, (whole := torch.arange(size))[:1], whole)
        assert whole[0] == size * rank
        if hasattr(dist, "gather_single"):
            run(dist.gather_single, (whole := torch.full([size], rank))[:1], whole, 1)
            assert whole.tolist() == (list(range(size)) if rank == 1 else [rank] * size)


def check_that_later_calls_see_earlier_results(rank, size):
    def poll(work):
        while not work.is_completed():
            os.sched_yield()

    fences = [
        dist.barrier,
        lambda group: dist.all_reduce(torch.ones(1), group=group),
        lambda group: group.monitored_barrier(forked.LIMIT),
        lambda group: dist.barrier(group, async_op=True).wait(),
        lambda group: dist.barrier(group, async_op=True).get_future().wait(),
        lambda group: poll(dist.barrier(group, async_op=True)),
    ]
    group, total = dist.new_group(), sum(range(size))
    for fence in [*fences * 8, dist.destroy_process_group]:
        parts = [torch.full([1 << 14], -1) for _ in range(size)]
        dist.all_gather(parts, torch.full([1 << 14], rank), group, async_op=True)
        fence(group)
        assert [part[-1].item() for part in reversed(parts)] == [2, 1, 0]
    for _ in range(10):
        dist.all_gather(parts := [torch.zeros(2) for _ in range(size)], torch.full([2], rank + 1.0), async_op=True)
        dist.all_reduce(parts[2], async_op=True)
        dist.all_reduce(mine := torch.full([size], rank), async_op=True)
        dist.reduce_scatter(block := torch.tensor([0]), list(mine.split(1)), async_op=True).wait()
        assert (parts[2][0], block) == (size * size, size * total)


def check_lazy_views_subclasses_and_modes(rank, size):
    class Tagged(torch.Tensor):
        pass

    total = sum(range(size))
    if IS_DIRECT:  # The dispatcher gives any backend a copy of these.
        dist.all_reduce(negated := torch.tensor([rank * 1j]).conj().imag)
        assert negated.tolist() == [-total]
        dist.reduce(conjugated := torch.tensor([rank * 1j]).conj(), 0)
        assert conjugated.tolist() == [-1j * (total if rank == 0 else rank)]
    tagged = torch.tensor([rank]).as_subclass(Tagged)
    tagged.tag = "kept"
    dist.all_reduce(tagged)
    assert tagged.tolist() == [total]
    dist.all_reduce(lazy := functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD))
    assert lazy.tolist() == [size * size] * 2
    with torch.inference_mode():
        strided = torch.ones(4)[::2]
        work = dist.all_reduce(strided, async_op=True)
    work.get_future().wait()
    assert strided.tolist() == [size] * 2


def check_that_autograd_sees_no_write(rank, size):
    for run, step in itertools.product((blocking, started), (1, 2)):
        saved = torch.zeros(4, requires_grad=True).exp()
        run(dist.all_reduce, saved[::step], ReduceOp.MAX)
        saved.sum().backward()


def check_sparse_sums(rank, size):
    def sparse(seed, axes, dtype):
        return (data(seed, 5, 3, dtype=dtype) * data(seed + 9, 5, 1, dtype=dtype) * seed).to_sparse(axes)

    for run, axes, dtype in itertools.product((blocking, started), (1, 2), (torch.float32, torch.int8, torch.int64)):
        run(dist.all_reduce, mine := sparse(rank, axes, dtype))
        assert mine.is_coalesced()
        same(mine.to_dense(), sum(sparse(each, axes, dtype).to_dense() for each in range(size)))
    dist.all_reduce(repeated := torch.sparse_coo_tensor([[1, 1]], [3.0, 3.0 * rank], [2]), ReduceOp.AVG)
    assert repeated.to_dense().tolist() == [0, 3 + sum(range(size))]
    dist.all_reduce(nothing := torch.zeros(2, 2).to_sparse())
    assert nothing._nnz() == 0


def check_objects(rank, size):
    dist.all_gather_object(found := [None] * size, "x" * rank)
    assert found == ["x" * each for each in range(size)]
    dist.broadcast_object_list(found := [{"from": rank}, rank], 1)
    assert found == [{"from": 1}, 1]
    dist.gather_object([rank], found := [None] * size if rank == 2 else None, 2)
    assert found == ([[each] for each in range(size)] if rank == 2 else None)
    dist.scatter_object_list(found := [None], list("abc") if rank == 0 else None, 0)
    assert found == ["abc"[rank]]
    if rank == 0:
        dist.send_object_list(["a", 2], 1)
    if rank == 1:
        assert dist.recv_object_list(found := [None, None], 0) == 0
        assert found == ["a", 2]


def check_coalescing_and_functional_forms(rank, size):
    world, total = dist.group.WORLD, float(sum(range(size)))
    for async_ops in (False, True):
        mine = [torch.full([size * length], float(rank)) for length in (1, 2)]
        gathered, blocks = ([torch.empty(int(len(each) * scale)) for each in mine] for scale in (size, 1 / size))
        for call, outputs in ((dist.all_gather_into_tensor, gathered), (dist.reduce_scatter_tensor, blocks)):
            with dist._coalescing_manager(async_ops=async_ops) as manager:
                for output, each in zip(outputs, mine, strict=True):
                    call(output, each)
            manager.wait()
        same(gathered, [torch.arange(float(size)).repeat_interleave(len(each)) for each in mine])
        assert [block.tolist() for block in blocks] == [[total], [total] * 2]
    mixed = functional.all_reduce_coalesced([torch.tensor([rank == 1]), torch.tensor([rank])], "sum", world)
    assert [each.tolist() for each in mixed] == [[True], [total]]
    mine = torch.full([size], float(rank))
    assert functional.all_gather_tensor(mine[:1], 0, world).tolist() == list(range(size))
    assert functional.reduce_scatter_tensor(mine, "avg", 0, world).tolist() == [total / size]
    assert functional.all_to_all_single(mine, None, None, world).tolist() == list(range(size))
    assert functional.broadcast(mine, 1, world).tolist() == [1] * size


def check_messages(rank, size):
    right, left = (rank + 1) % size, (rank - 1) % size
    for length, laid_out in itertools.product((3, 1 << 19), LAYOUTS.values()):
        room = laid_out(torch.zeros(length, 2))
        ring = [dist.P2POp(dist.isend, laid_out(data(rank, length, 2)), right), dist.P2POp(dist.irecv, room, left)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        same(room, data(left, length, 2))
    room = torch.zeros(1, dtype=torch.int64)
    if rank == 0:
        assert {(dist.recv(room, tag=7), room.item()) for _ in range(1, size)} == {(1, 71), (2, 72)}
        work = dist.irecv(room, tag=5)
        work.wait()
        assert room.item() == 50 + work._source_rank()
        assert dist.recv(room, 3 - work._source_rank(), tag=5) == room.item() - 50
    else:
        dist.send(torch.tensor([50 + rank]), 0, tag=5)
        dist.send(torch.tensor([70 + rank]), 0, tag=7)


def check_work_and_futures(rank, size):
    tensor, side = torch.ones(2), dist.new_group()
    if rank == 0:
        work = dist.all_reduce(tensor, async_op=True)
        assert not work.is_completed()
        refused("timeout", "goes on", work.wait, datetime.timedelta(milliseconds=20))
    dist.barrier(side)
    if rank != 0:
        work = dist.all_reduce(tensor, async_op=True)
    chained = work.get_future().then(lambda done: dist.all_reduce(done.value()[0]) or done.value()[0] + 1)
    assert chained.wait().tolist() == [size * size + 1] * 2
    assert work.wait()
    assert work.is_completed()
    assert work.result()[0].data_ptr() == tensor.data_ptr()
    dist.all_reduce(dropped := torch.ones(4)[::2], async_op=True).get_future().wait()
    assert dropped.tolist() == [size] * 2


def check_short_forms(rank, size):
    group = dist.group.WORLD
    group.allreduce(tensor := torch.tensor([rank + 1])).wait()
    group.allreduce([tensor], ReduceOp.PRODUCT).wait()
    assert tensor == 6**size
    group.broadcast(tensor := torch.tensor([rank]), root=2).wait()
    group.reduce(tensor, 1, op=ReduceOp.SUM).wait()
    group.allgather(parts := [torch.tensor([0]) for _ in range(size)], tensor).wait()
    assert parts == [2, 2 * size, 2]
    group.scatter(tensor, [part + 1 for part in parts] if rank == 0 else [], 0).wait()
    assert tensor == parts[rank] + 1
    group.barrier().wait()


def check_groups(rank, size):
    assert "rallypoint" in dist.get_backend()
    assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout == forked.LIMIT
    pair, alone, on_gloo = dist.new_group([0, 2]), dist.new_group([1]), dist.new_group(backend="gloo")
    dist.all_reduce(tensor := torch.tensor([rank + 1]), group=alone if rank == 1 else pair)
    assert tensor == (2 if rank == 1 else 4)
    dist.all_reduce(tensor, group=on_gloo)
    assert tensor == 10
    if rank != 1:
        dist.broadcast(tensor := torch.tensor([rank]), 2, pair)
        assert tensor == 2
        dist.send(tensor, 0, pair) if rank == 2 else same(dist.recv(tensor, group=pair), 2)
        dist.destroy_process_group(pair)
        refused("invalid_argument", "has been destroyed", lambda: pair.allreduce([tensor]))
    dist.all_reduce(tensor := torch.ones(1), group=dist.new_group(timeout=datetime.timedelta(days=36500)))
    assert tensor == size


def check_split_groups(rank, size):
    if forked.VERSION < (2, 16):
        with pytest.raises(RuntimeError, match="split"):
            dist.split_group(split_ranks=[[0, 1]])
        return
    pair = dist.split_group(split_ranks=[[2, 0]], timeout=datetime.timedelta(seconds=77))
    if rank == 1:
        assert pair == dist.GroupMember.NON_GROUP_MEMBER
        return
    dist.all_gather_object(found := [None] * 2, rank, pair)
    assert found == [2, 0] == dist.get_process_group_ranks(pair)
    assert pair._get_backend(torch.device("cpu")).options._timeout.seconds == 77


def check_that_refused_calls_leave_the_group_usable(rank, size):
    ones, bad, lacking = torch.ones(2, 3), "invalid_argument", "unsupported"
    refused(lacking, "ReduceOp.AVG on torch.int64", dist.all_reduce, ones.long(), ReduceOp.AVG)
    refused(lacking, "ReduceOp.BOR on torch.float32", dist.all_reduce, ones, ReduceOp.BOR)
    refused(lacking, "ReduceOp.MAX on torch.complex64", dist.group.WORLD.allreduce, ones.cfloat(), ReduceOp.MAX)
    refused(lacking, "ReduceOp.SUM on torch.float8", dist.reduce, ones.to(torch.float8_e5m2), 0)
    refused(lacking, "on sparse tensors", dist.all_reduce, ones.to_sparse(), ReduceOp.MAX)
    refused(lacking, "2 tensors for each rank", dist.group.WORLD.allreduce, [ones, ones])
    refused(bad, "repeats elements", dist.all_reduce, torch.ones(1).expand(3))
    refused(bad, "repeats elements", dist.all_gather, [torch.ones(1).expand(2, 3)] * size, ones)
    refused(bad, r"shape \(3, 2\); expected \(2, 3\)", dist.all_gather, [torch.ones(3, 2)] * size, ones)
    refused(bad, "list of 2 tensors; expected 3", dist.all_gather, [ones, ones], ones)
    refused(bad, "expected 3 blocks", dist.all_gather_into_tensor, torch.ones(7), ones)
    refused(bad, "float64 and float32", dist.all_gather_into_tensor, torch.ones(18).double(), ones)
    refused(bad, "expected 3 blocks", dist.reduce_scatter_tensor, ones, ones)
    refused(bad, "into 3 equal blocks", dist.all_to_all_single, ones.clone(), ones)
    refused(bad, "add up to 2", dist.all_to_all_single, ones.clone(), ones, [1, 1, 0], [1, 1, 1])
    refused(bad, "root is 7", dist.group.WORLD.broadcast, ones, 7)
    if IS_DIRECT:  # Otherwise PyTorch's dispatcher sees to these.
        refused(lacking, "tensors on meta", dist.all_reduce, ones.to("meta"))
        refused(lacking, "sparse_coo tensors", dist.broadcast, ones.to_sparse(), 0)
    dist.all_reduce(ones)
    same(ones, torch.full((2, 3), float(size)))


forked.run_in_one_group(globals(), 3, sys.argv[1])
