"""Trains a transformer with AdamW on random data, at a size that you choose.

    vrampool run --hbm 1G -- python examples/train.py --gib 2

The run is deterministic: on a GPU it prints the same losses with and without vrampool.
"""

import argparse
import math
import os

import torch
from torch import nn

WIDTH = 512
BYTES_PER_PARAMETER = 16  # a float32 weight, its gradient and AdamW's two moments


def make_layer() -> nn.Module:
    return nn.TransformerEncoderLayer(WIDTH, nhead=8, batch_first=True, norm_first=True)


def make_model(gib: float) -> nn.Module:
    per_layer = sum(p.numel() for p in make_layer().parameters()) * BYTES_PER_PARAMETER
    layers = [make_layer() for _ in range(math.ceil(gib * 2**30 / per_layer))]
    return nn.Sequential(*layers, nn.LayerNorm(WIDTH))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a transformer with AdamW.")
    parser.add_argument("--gib", type=float, required=True, help="weights, gradients and moments")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = make_model(arguments.gib)
        inputs, targets = torch.randn(2, 2, 32, WIDTH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    for step in range(arguments.steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        print(f"step {step}: loss {loss.item()}", flush=True)


if __name__ == "__main__":
    main()
