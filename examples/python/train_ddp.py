"""Data-parallel training with PyTorch's DistributedDataParallel. Only the backend's name is particular to Rallypoint.

rallypoint run --torch -n 4 -- python train_ddp.py
torchrun --nproc-per-node 4 train_ddp.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

EPOCHS = 20
SAMPLES = 1200
SAMPLES_PER_STEP = 120  # Of all ranks together.


def main() -> None:
    dist.init_process_group("rallypoint")

    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, 8)
    samples = TensorDataset(inputs, torch.sin(inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3])
    sampler = DistributedSampler(samples)
    batches = DataLoader(samples, batch_size=max(1, SAMPLES_PER_STEP // dist.get_world_size()), sampler=sampler)

    model = DistributedDataParallel(
        torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        mean_loss = torch.zeros(())
        for features, targets in batches:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(features), targets)
            loss.backward()  # This also averages the gradients over the ranks.
            optimizer.step()
            mean_loss += loss.detach() / len(batches)
        dist.all_reduce(mean_loss, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {mean_loss:.6f}")

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
