"""A Triton kernel that reaches memory only through tensor descriptors: TMA on Hopper and later."""

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

TILE = 64


@triton.jit
def double_tile(source, target, tile: tl.constexpr):
    row = tl.program_id(0) * tile
    column = tl.program_id(1) * tile
    target.store([row, column], source.load([row, column]) * 2)


def double(source, target):
    descriptors = [TensorDescriptor.from_tensor(t, [TILE, TILE]) for t in (source, target)]
    double_tile[source.shape[0] // TILE, source.shape[1] // TILE](*descriptors, TILE)
    return target
