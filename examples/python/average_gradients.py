"""Data-parallel training of a small PyTorch model: each rank has part of the data, and all take the same step.

python average_gradients.py
rallypoint run -n 4 -- python average_gradients.py
"""

import torch

import rallypoint as rp

STEPS = 200
SAMPLES = 1200


def main() -> None:
    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, 8)
    targets = torch.sin(inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]

    with rp.join() as comm:
        inputs, targets = inputs[comm.rank :: comm.world_size], targets[comm.rank :: comm.world_size]
        model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
        for parameter in model.parameters():
            comm.broadcast(parameter, root=0)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

        # With this weight the mean over ranks is the mean over samples, also where the parts differ in size.
        weight = len(inputs) * comm.world_size / SAMPLES
        for step in range(STEPS + 1):
            optimizer.zero_grad()
            loss = weight * torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            comm.allreduce([parameter.grad for parameter in model.parameters()], "mean", label="gradients")
            optimizer.step()
            if step % 50 == 0:
                mean_loss = comm.allreduce(loss.item(), "mean")
                if comm.rank == 0:
                    print(f"step {step}: loss {mean_loss:.6f}")


if __name__ == "__main__":
    main()
