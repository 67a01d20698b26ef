"""The launches that one kind of call needs, worked out once and replayed."""

import struct
from dataclasses import dataclass

import torch

from .card import Card
from .driver import Launch
from .variants import Type, Variant, padded_dim

_CALL = struct.Struct("<" + "Q32s" * 4 + "3Q7if")  # `Call` in common.cuh
_STRIDES = struct.Struct("<4q")
_SURVEY_THREADS = 256
_SURVEY_ARRAYS = 6
_SMALLEST_BUDGET = 64 << 20
# Packed K and V may take this share of the output's size. RTX cards have little memory to spare.
_BUDGET_SHARE = {"mma": 0.48, "wgmma": 0.9}

# Much cheaper than building a Stream object on every call.
_current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)


@dataclass(frozen=True)
class Problem:
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    strides: tuple[tuple[int, ...], ...]
    """Of Q, K, V and the mask, in bytes, each as (batch, head, row, column)."""
    key_mask: Type
    scale: float


class Schedule:
    def __init__(self, card: Card, variant: Variant, problem: Problem) -> None:
        self._card, self._problem = card, problem
        self._strides = [_STRIDES.pack(*strides) for strides in problem.strides]
        self._out_shape = (problem.batch, problem.q_len, problem.heads, variant.head_dim)

        tiling, kernels = variant.tiling, card.kernels(variant)
        slabs, tiles = problem.batch * problem.kv_heads, -(-problem.kv_len // tiling.keys)
        slab_bytes = tiles * tiling.tile_bytes(variant.head_dim)
        slab_blocks = -(-problem.q_len // tiling.rows) * (problem.heads // problem.kv_heads)
        out_bytes = 2 * problem.batch * problem.q_len * problem.heads * variant.head_dim
        budget = max(_SMALLEST_BUDGET, int(out_bytes * _BUDGET_SHARE[tiling.family]))
        slots = card.multiprocessors * tiling.blocks
        at_once = slabs_at_once(slabs, budget // slab_bytes, slab_blocks, slots)

        self._tiles_bytes = at_once * slab_bytes + tiling.tile_bytes(variant.head_dim)  # mma.cu reads a tile ahead
        self._workspace_bytes = self._tiles_bytes + slabs * _SURVEY_ARRAYS * padded_dim(variant.head_dim) * 4
        self._rounds = []
        for first in range(0, slabs, at_once):
            count = min(at_once, slabs - first)
            blocks = min(count * slab_blocks, slots) if tiling.family == "wgmma" else count * slab_blocks
            launches = [
                Launch(kernels.pack, count * tiles, 2, 1, tiling.keys * 2, 1, 1, 0),
                Launch(kernels.attend, blocks, 1, 1, tiling.threads, 1, 1, tiling.shared_bytes(variant.head_dim)),
            ]
            if first == 0:
                launches.insert(0, Launch(kernels.survey, slabs, 1, 1, _SURVEY_THREADS, 3, 1, 0))
            self._rounds.append((first, count, launches))

    def run(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        """The result is a contiguous (batch, queries, heads, dim)."""
        problem, strides = self._problem, self._strides
        out = q.new_empty(self._out_shape)
        workspace = q.new_empty(self._workspace_bytes, dtype=torch.uint8)
        tiles, stream = workspace.data_ptr(), _current_stream(self._card.index)
        for first, count, launches in self._rounds:
            call = _CALL.pack(
                *(q.data_ptr(), strides[0], k.data_ptr(), strides[1], v.data_ptr(), strides[2]),
                *(0 if mask is None else mask.data_ptr(), strides[3]),
                *(out.data_ptr(), tiles, tiles + self._tiles_bytes),
                *(problem.heads, problem.kv_heads, problem.q_len, problem.kv_len, first, count),
                *(problem.key_mask, problem.scale),
            )
            self._card.context.launch(launches, call, stream)
        return out


def slabs_at_once(slabs: int, most: int, slab_blocks: int, slots: int) -> int:
    """The round size, up to `most`, that leaves the card idle least: each round ends in a part-filled wave."""

    def cost(size: int) -> tuple[int, int]:
        whole, rest = divmod(slabs, size)
        waves = whole * -(-size * slab_blocks // slots) + -(-rest * slab_blocks // slots)
        return waves + whole + bool(rest), size

    return slabs if slabs <= most else min(range(max(1, most // 2), max(1, most) + 1), key=cost)
