"""Tensors that are written and checked by copies alone, which the simulator really does."""

import hashlib

import torch

PIECE = 16 * 2**20


def empty(size):
    return torch.empty(int(size) // 8, dtype=torch.int64, device="cuda")


def pattern(words, seed):
    return torch.arange(seed << 40, (seed << 40) + words)


def write(tensor, seed):
    return tensor.copy_(pattern(len(tensor), seed))


def check(tensor, seed):
    wrong = (tensor.cpu() != pattern(len(tensor), seed)).nonzero()
    assert len(wrong) == 0, f"pattern {seed}: {len(wrong)} wrong words, from word {int(wrong[0])}"


def ballast(size):
    return [write(empty(PIECE), seed) for seed in range(int(size) // PIECE)]


def check_ballast(pieces):
    for seed, piece in enumerate(pieces):
        check(piece, seed)


def digest(tensor):
    return hashlib.sha256(tensor.cpu().contiguous().view(torch.uint8).numpy()).hexdigest()[:16]
