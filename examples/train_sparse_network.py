"""Train a two-layer sparse network beside its dense equivalent, and print both losses.

    python examples/train_sparse_network.py [--steps N]

A submanifold layer and a strided one learn the local density of a wavy sheet of points. With no
GPU, the kernels run in the Triton emulator.
"""

import argparse
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import oracle

if not torch.cuda.is_available():
    oracle.interpret_triton()

from optimized.sparse_conv import rulebook, sparse_conv, submanifold_rulebook

GRID, CHANNELS = (12, 12, 6), (3, 16, 1)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False  # the sparse layers are true float32

u, v = torch.meshgrid(torch.arange(GRID[0]), torch.arange(GRID[1]), indexing="ij")
height = (3 + 1.4 * (torch.sin(u / 2) + torch.cos(v / 3))).long()
sites = torch.stack([0 * u, u, v, height], -1)[torch.rand(u.shape) < 0.7].to(DEVICE)
features = torch.cat([torch.ones(len(sites), 1), torch.randn(len(sites), 2)], 1).to(DEVICE)

same = submanifold_rulebook(sites, GRID, window=3)
down = rulebook(same.sites, same.grid, window=3, stride=2, padding=1)
target = down.offsets.diff()[:, None] / 9


def sparse(first: Tensor, second: Tensor) -> Tensor:
    return sparse_conv(sparse_conv(features, first, same.plan).relu(), second, down.plan)


def dense(first: Tensor, second: Tensor) -> Tensor:
    def layer(rows: Tensor, weight: Tensor, stride: int, outputs: Tensor) -> Tensor:
        volume = rows.new_zeros(1, *GRID, rows.shape[1]).index_put(tuple(sites.T), rows)
        result = F.conv3d(volume.movedim(-1, 1), weight.permute(4, 3, 0, 1, 2), None, stride, 1)
        return result.movedim(1, -1)[tuple(outputs.T)]

    return layer(layer(features, first, 1, sites).relu(), second, 2, down.sites)


def train(network: Callable[..., Tensor], initial: list[Tensor], steps: int) -> list[float]:
    weights = [weight.clone().requires_grad_() for weight in initial]
    optimiser, losses = torch.optim.SGD(weights, lr=0.03, momentum=0.8), []
    for _ in range(steps):
        loss = F.mse_loss(network(*weights), target)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    shapes = [(3, 3, 3, *CHANNELS[n : n + 2]) for n in range(2)]
    initial = [0.1 * torch.randn(shape).to(DEVICE) for shape in shapes]
    print(f"{'step':>4} {'sparse':>10} {'dense':>10}")
    for step, pair in enumerate(
        zip(*(train(f, initial, steps) for f in (sparse, dense)), strict=True)
    ):
        print(f"{step:4} {pair[0]:10.7f} {pair[1]:10.7f}")
