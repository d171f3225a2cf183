"""PyTorch's ways to train in parallel, on four ranks, against one process that has all the data."""

import copy
import sys
import tempfile

import forked
import torch
import torch._dynamo  # Optimisers import it, and so would each rank.
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def batch(step, rank):
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(100 * step + rank))


def train(model, loss_at, steps=3, optimiser=None):
    optimiser = optimiser or torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        optimiser.zero_grad()
        loss_at(model, step).backward()
        optimiser.step()
    return [(each.full_tensor() if hasattr(each, "full_tensor") else each).detach() for each in model.parameters()]


def mean_loss_of(ranks):
    return lambda model, step: sum(model(batch(step, rank)).square().mean() for rank in ranks) / len(ranks)


def check_ddp(rank, size):
    expected = train(network(), mean_loss_of(range(size)))
    for options in ({}, {"gradient_as_bucket_view": True, "bucket_cap_mb": 1e-4}, {"static_graph": True}):
        assert_close(train(DistributedDataParallel(network(rank), **options), mean_loss_of([rank])), expected)
    model = DistributedDataParallel(network(rank))
    sharded = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    assert_close(train(model, mean_loss_of([rank]), optimiser=sharded), expected)


def check_ddp_with_unused_parameters(rank, size):
    class Branches(nn.ModuleList):
        def forward(self, inputs, branch):
            return self[branch](inputs).square().mean()

    def losses(ranks):
        return lambda model, step: sum(model(batch(step, each), (each * step) % 2) for each in ranks) / len(ranks)

    model = Branches([network(seed) for seed in range(3)])
    expected = train(copy.deepcopy(model), losses(range(size)))
    assert_close(train(DistributedDataParallel(model, find_unused_parameters=True), losses([rank])), expected)


def check_ddp_with_uneven_inputs(rank, size):
    def loss_of_those_left(model, step):
        return mean_loss_of(range(step, size))(model, step) * (size - step) / size

    model = DistributedDataParallel(network())
    with model.join():
        train(model, mean_loss_of([rank]), steps=rank + 1)
    assert_close(list(model.parameters()), train(network(), loss_of_those_left, steps=size))


def check_ddp_with_hooks(rank, size):
    expected = train(network(), mean_loss_of(range(size)))
    full_rank = powerSGD_hook.PowerSGDState(None, 8, start_powerSGD_iter=2, min_compression_rate=0.1)
    hooks = [(None, default_hooks.allreduce_hook), (None, default_hooks.fp16_compress_hook)]
    for state, hook in [*hooks, (full_rank, powerSGD_hook.powerSGD_hook)]:
        model = DistributedDataParallel(network())
        model.register_comm_hook(state, hook)
        assert_close(train(model, mean_loss_of([rank])), expected, atol=1e-4, rtol=0)


def check_ddp_with_sparse_gradients(rank, size):
    def losses(ranks):
        return lambda model, step: model(torch.tensor([[each, step] for each in ranks])).square().mean()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(10, 8, sparse=True), network())
    expected = train(copy.deepcopy(model), losses(range(size)))
    assert_close(train(DistributedDataParallel(model), losses([rank])), expected)


def sharded(model, mesh):
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def check_fsdp(rank, size):
    expected = train(network(), mean_loss_of(range(size)))
    meshes = [init_device_mesh("cpu", (size,))]
    if forked.VERSION >= (2, 16):  # On CPUs, 2.7 fails an assertion of its own with a second axis.
        meshes.append(init_device_mesh("cpu", (2, 2), mesh_dim_names=("copy", "shard")))
    for mesh in meshes:
        assert_close(train(sharded(network(), mesh), mean_loss_of([rank])), expected)


def check_tensor_parallelism_under_fsdp(rank, size):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    model = parallelize_module(network(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    found = train(fully_shard(model, mesh=mesh["data"]), mean_loss_of([mesh["data"].get_local_rank()]))
    assert_close(found, train(network(), mean_loss_of([0, 1])))


def check_pipelining(rank, size):
    def loss(output, target):
        return (output - target).square().mean()

    whole, mine = nn.Sequential(*(network(seed) for seed in range(size))), network(rank)
    inputs, targets = (torch.cat([batch(step, each) for each in range(size)]) for step in (0, 1))
    loss(whole(inputs), targets).backward()
    schedule = Schedule1F1B(PipelineStage(mine, rank, size, torch.device("cpu")), n_microbatches=size, loss_fn=loss)
    schedule.step(*[inputs][: rank == 0], target=targets if rank == size - 1 else None)
    assert_close([each.grad for each in mine.parameters()], [each.grad for each in whole[rank].parameters()])


def check_compiled_collectives(rank, size):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def total(values):
        return functional.all_reduce(values * 2, "sum", group) + 1

    group = init_device_mesh("cpu", (size,))
    assert total(torch.tensor([float(rank)])) == 2 * sum(range(size)) + 1


def check_checkpoints(rank, size):
    saved = sharded(network(1), init_device_mesh("cpu", (size,)))
    checkpoint.save(saved.state_dict(), checkpoint_id=f"{FOLDER}/blocking")
    checkpoint.async_save(saved.state_dict(), checkpoint_id=f"{FOLDER}/async").result()
    other_mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copy", "shard"))
    for name in ("blocking", "async"):
        state = sharded(network(2), other_mesh).state_dict()
        checkpoint.load(state, checkpoint_id=f"{FOLDER}/{name}")
        assert_close({key: value.full_tensor() for key, value in state.items()}, dict(network(1).state_dict()))


with tempfile.TemporaryDirectory() as FOLDER:
    forked.run_in_one_group(globals(), 4, sys.argv[1])
