"""Run by test_python_peers.py."""

import io

import pytest
import torch

import rallypoint as rp


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int64, torch.complex64])
def test_tensors_keep_their_memory_and_their_type(group, dtype):
    def work(comm):
        tensor = torch.full((2, 3), comm.rank + 1, dtype=dtype)
        address = tensor.data_ptr()
        assert comm.allreduce(tensor).data_ptr() == address
        assert torch.equal(tensor, torch.full((2, 3), 6, dtype=dtype))
        stacked = comm.allgather(torch.tensor(comm.rank, dtype=dtype))
        assert (stacked.dtype, stacked.tolist()) == (dtype, [0, 1, 2])
        rows, lengths = comm.allgatherv(torch.ones(comm.rank, 2, dtype=dtype))
        assert (rows.tolist(), lengths) == ([[1, 1]] * 3, [0, 1, 2])

    group(work)


def test_parameters_just_work(group):
    def work(comm):
        layer = torch.nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last if comm.rank else torch.contiguous_format)
        pattern = torch.arange(16.0).reshape(2, 2, 2, 2)
        layer.weight.data.copy_(pattern * comm.rank)
        comm.broadcast(layer.bias, root=1)
        before = comm.stats.calls
        comm.allreduce(list(layer.parameters()), "max")
        assert comm.stats.calls == before + 1
        assert torch.equal(layer.weight, 2 * pattern)
        layer(torch.ones(1, 2, 2, 2)).sum().backward()
        assert layer.weight.is_leaf
        assert comm.allreduce(layer.bias.grad).tolist() == [3, 3]
        return layer.bias.tolist()

    first, *others = group(work)
    assert others == [first, first]


def test_views_whose_memory_is_not_their_values(group):
    def work(comm):
        whole = torch.arange(6.0).reshape(2, 3)
        comm.allreduce(whole[:, 1])
        assert whole.tolist() == [[0, 3, 2], [3, 12, 5]]
        conjugate = torch.tensor([1 + 2j, 1j]).conj() if comm.rank == 0 else torch.tensor([1 - 2j, -1j])
        assert comm.allreduce(conjugate).tolist() == [3 - 6j, -3j]
        assert comm.allreduce(torch.tensor([1j * (comm.rank + 1)]).conj().imag, "max").tolist() == [-1]
        assert comm.allreduce(torch.tensor(1j * (comm.rank + 1)).conj().imag, "max").item() == -1
        assert comm.allreduce(torch.tensor([[1j * (comm.rank + 1)], [0]]).conj().imag, "max").tolist() == [[-1], [0]]
        assert comm.allreduce(torch._neg_view(torch.tensor([comm.rank + 1.0, 0])), "max").tolist() == [-1, 0]

    group(work)


@pytest.mark.parametrize(
    "write",
    [
        lambda comm, saved: comm.allreduce(saved),
        lambda comm, saved: comm.allreduce([saved]),
        lambda comm, saved: comm.allreduce(saved[::2]),
        lambda comm, saved: comm.reduce_scatter(torch.ones(12), saved),
        lambda comm, saved: comm.broadcast(saved),
        lambda comm, saved: comm.allreduce(saved, async_op=True).wait(),
        lambda comm, saved: comm.alltoall(torch.ones(3), saved[:3]),
        lambda comm, saved: comm.sendrecv(torch.ones(4), comm.rank, saved, comm.rank),
        lambda comm, saved: (comm.send(torch.ones(4), comm.rank), comm.recv(saved)),
    ],
)
def test_backward_notices_that_a_saved_tensor_was_written(group, write):
    def work(comm):
        saved = torch.ones(4, requires_grad=True).exp()
        write(comm, saved)
        if comm.rank:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                saved.sum().backward()

    group(work)


def test_inference_tensors_and_empty_parts(group):
    def work(comm):
        with torch.inference_mode():
            values = torch.ones(4)
        comm.allreduce(values)
        comm.allreduce(values[::2])
        assert values.tolist() == [9, 3, 9, 3]
        rows, _ = comm.allgatherv(torch.tensor([[7, 8]] * comm.rank))
        assert (rows.dtype, rows.tolist()) == (torch.int64, [[7, 8]] * 3)

    group(work)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.complex64])
def test_blocks_and_messages_of_tensors(group, dtype):
    def work(comm):
        table = torch.arange(9).reshape(3, 3).to(dtype)
        assert torch.equal(comm.alltoall(table[comm.rank], async_op=True).wait(), table[:, comm.rank])
        assert torch.equal(comm.scatter(table.T, torch.empty(3, dtype=dtype)), table[:, comm.rank])
        mine = comm.scatterv(table if comm.rank == 0 else torch.empty(0), [2, 0, 1], async_op=True).wait()
        assert mine.dtype == dtype and torch.equal(mine, table.split([2, 0, 1])[comm.rank])
        if gathered := comm.gatherv(mine, root=1):
            assert torch.equal(gathered[0], table)
        comm.sendrecv(table[comm.rank].clone(), (comm.rank + 1) % 3, table[:, 0], None)
        assert table[0, 0] == 3 * ((comm.rank - 1) % 3)

    group(work)


def test_a_state_dict_is_one_call(group):
    def work(comm):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        comm.broadcast(model.state_dict(), root=1)
        return model[0].weight.tolist()

    first, *others = group(work)
    assert others == [first, first]


def test_a_request_writes_back_into_an_inference_tensor(group):
    def work(comm):
        with torch.inference_mode():
            values = torch.ones(4)
            comm.allreduce(values[::2], async_op=True)
        comm.leave()
        return values.tolist()

    assert group(work) == [[3, 1, 3, 1]] * 3


def test_types_of_one_size_are_told_apart(group):
    with pytest.raises(rp.Error, match="bfloat16") as caught:
        group(lambda comm: comm.broadcast(torch.ones(2, dtype=torch.bfloat16 if comm.rank else torch.float16)))
    assert caught.value.code == "mismatch"


def test_equal_models_save_as_equal_checkpoints():
    def work(comm):
        layer, saved = torch.nn.Linear(2, 2), io.BytesIO()
        comm.allreduce(list(layer.parameters()), "mean")
        torch.save(layer.state_dict(), saved)
        comm.checkpoint(saved.getbuffer())
        return comm.allreduce(1)

    assert rp.run(work, 2, max_restarts=1) == [2, 2]


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.ones(1).expand(3), "repeats elements"),
        (torch.ones(2).to_sparse(), "sparse_coo"),
        (torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])), "bytes may not be its values"),
        (torch.ones(2, device="meta"), "on meta"),
        (torch.zeros(2, dtype=torch.float8_e5m2), "float8_e5m2 cannot be reduced"),
    ],
)
def test_what_cannot_be_reduced_is_explained(tensor, message):
    with rp.join() as comm, pytest.raises(rp.Error, match=message):
        comm.allreduce(tensor)
