"""The workspace and the launches of one kind of sparse call. The steps are explained in cuda/sparse/."""

import itertools
import math
import struct

import torch

from .card import Card
from .driver import Launch
from .schedule import PACK_THREADS, Problem, attend_launch, current_stream, divide_up, survey_launch
from .variants import BLOCK_KEYS, Variant, block_bytes, survey_bytes

MOST_KEYS = 4_000_000
"""Blocks are numbered in 16 bits."""
KERNELS = (
    *("survey", "find_moments", "place_anchors", "label_trial_rows", "move_anchors", "label_rows"),
    *("sort_rows", "pack_sorted", "sample_blocks", "pack_summaries", "rank_blocks", "judge_cuts", "list_tiles"),
    "attend",
)

_SPARSITY = struct.Struct("<13Q3if")  # `Sparsity` in common.cuh
_ANCHORS, _TRIAL_ROWS, _SAMPLE_RUN = 256, 4096, 16
# A hundredth of a head's rows can carry a third of its error, so judging it takes many. A forced share is not judged.
_SAMPLE_ROWS_TO_JUDGE, _SAMPLE_ROWS_TO_RANK = 512, 64
# Below these lengths, finding out what to skip takes about as long as not skipping.
_FEWEST_QUERIES, _FEWEST_KEYS = 1024, 4096
_ROUNDING_ERROR = 0.016  # what INT8 adds on typical data, and so takes from the tolerance
# The workspace may take this share of the output's size, or more while the two together stay this small.
_BUDGET_SHARE, _SMALL_CALL_BYTES = 0.73, 550 << 20
_MOST_HEADS_AT_ONCE = 16384  # a grid is at most 65,535 high


def worth_skipping(q_len: int, kv_len: int, tolerance: float, share: float | None) -> bool:
    """Whether the sparse kernels can gain anything on such a call."""
    if share is not None:
        return share < 1
    return tolerance > _ROUNDING_ERROR and q_len >= _FEWEST_QUERIES and kv_len >= _FEWEST_KEYS


class SparseSchedule:
    """With a `share`, every band keeps that share of the blocks, and the tolerance is not looked at."""

    def __init__(self, card: Card, variant: Variant, problem: Problem, share: float | None) -> None:
        self._card, self._variant, self._problem = card, variant, problem
        self._out_shape = (problem.batch, problem.q_len, problem.heads, variant.head_dim)
        tiling = variant.tiling
        self._bands = divide_up(problem.q_len, tiling.rows)
        self._blocks = divide_up(problem.kv_len, tiling.keys) * tiling.keys // BLOCK_KEYS
        self.dense_tiles = self._bands * divide_up(problem.kv_len, tiling.keys)
        """How many one head goes through if it skips nothing."""
        self._summaries = divide_up(self._blocks, tiling.keys) * tiling.keys
        self._longest = divide_up(max(problem.q_len, problem.kv_len), 512) * 512
        self._forced_blocks = 0 if share is None else max(1, round(share * self._blocks))
        self._sample_rows = _SAMPLE_ROWS_TO_JUDGE if share is None else _SAMPLE_ROWS_TO_RANK

        slab_bytes = self._slab_bytes()
        out_bytes = 2 * math.prod(self._out_shape)
        budget = max(_SMALL_CALL_BYTES - out_bytes, int(out_bytes * _BUDGET_SHARE))
        most = max(1, min(budget // sum(slab_bytes), _MOST_HEADS_AT_ONCE // problem.group))
        at_once = divide_up(problem.slabs, divide_up(problem.slabs, most))
        sizes = [problem.slabs * survey_bytes(variant.head_dim), *(at_once * size for size in slab_bytes)]
        *self._offsets, self._workspace_bytes = itertools.accumulate(
            (divide_up(size, 256) * 256 for size in sizes), initial=0
        )
        rounds = ((first, min(at_once, problem.slabs - first)) for first in range(0, problem.slabs, at_once))
        self._rounds = [(first, count, self._launches(count, with_survey=first == 0)) for first, count in rounds]

    def run(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        mask: torch.Tensor | None,
        tolerance: float,
        tiles_used: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Gives a contiguous (batch, queries, heads, dim). Each head's tiles are added to the int64 `tiles_used`."""
        out = q.new_empty(self._out_shape)
        workspace = q.new_empty(self._workspace_bytes, dtype=torch.uint8)
        surveys, blocks, *arrays = (workspace.data_ptr() + offset for offset in self._offsets)
        budget = math.sqrt(max(0.0, min(tolerance, 1e6) ** 2 - _ROUNDING_ERROR**2))
        counts = 0 if tiles_used is None else tiles_used.data_ptr()
        sparsity = _SPARSITY.pack(*arrays, counts, self._longest, self._sample_rows, self._forced_blocks, budget)
        stream = current_stream(self._card.index)
        for first, count, launches in self._rounds:
            call = self._problem.call((q, k, v, mask), (out.data_ptr(), blocks, surveys), first, count)
            self._card.context.launch(launches, call + sparsity, stream)
        return out

    def matrix_work(self, tiles_used: int) -> float:
        """The matrix instructions of a whole call that used so many tiles, as a share of the dense kernel's."""
        problem, tiling = self._problem, self._variant.tiling
        heads, rows, keys = problem.slabs * problem.group, self._bands * tiling.rows, self._blocks * BLOCK_KEYS
        # In products of one row with one key. Attending takes two for each pair.
        labelling = _ANCHORS * (heads * (rows + _TRIAL_ROWS) + problem.slabs * (keys + _TRIAL_ROWS))
        sampling = 2 * heads * self._sample_rows * keys
        ranking = 2 * heads * rows * divide_up(self._blocks, BLOCK_KEYS) * BLOCK_KEYS
        attending = 2 * tiles_used * tiling.rows * tiling.keys
        return (labelling + sampling + ranking + attending) / (2 * heads * rows * keys)

    def _slab_bytes(self) -> list[int]:
        """What one slab needs of the packed blocks, and then of each array of `Sparsity`."""
        dim, records = self._variant.head_dim, self._variant.sparse_record_bytes()
        heads, sides = self._problem.group, self._problem.group + 1
        runs = divide_up(self._blocks, _SAMPLE_RUN)
        all_blocks = self._blocks + self._summaries // BLOCK_KEYS
        choice_words = 1 + self._summaries // 32 + divide_up(all_blocks + self._variant.tiling.keys // BLOCK_KEYS, 2)
        sizes = {
            "blocks": all_blocks * block_bytes(dim),
            "groupings": sides * records["Grouping"],
            "stretches": sides * self._longest // 64 * (2 * dim + 4) * 4,
            "labels": sides * self._longest,
            "orders": sides * self._longest * 4,
            "summaries": self._blocks * records["Summary"],
            "reaches": self._summaries * 4,
            "samples": heads * self._blocks * self._sample_rows // 8 * records["Samples"],
            "gaps": heads * self._blocks * self._sample_rows // 16 * 4,
            "tops": heads * runs * self._sample_rows * 4,
            "curves": heads * self._sample_rows // 8 * records["Curve"],
            "levels": heads * self._bands * self._blocks,
            "choices": heads * self._bands * choice_words * 4,
        }
        return list(sizes.values())

    def _launches(self, slabs: int, *, with_survey: bool) -> list[Launch]:
        tiling, dim = self._variant.tiling, self._variant.head_dim
        functions = self._card.functions(self._variant, KERNELS)
        heads = slabs * self._problem.group
        sides = slabs + heads

        def launch(name: str, threads: int, x: int, y: int = 1, z: int = 1) -> Launch:
            return Launch(functions[name], x, y, z, threads, 1, 1, 0)

        launches = [
            launch("find_moments", 256, dim * dim // 4096, sides),
            launch("place_anchors", 512, _ANCHORS // 16, sides),
            launch("label_trial_rows", 64, sides, _TRIAL_ROWS // 128),
            launch("move_anchors", 512, _ANCHORS // 16, sides),
            launch("label_rows", 256, sides, 1 + self._longest // 512),
            launch("sort_rows", 1024, sides),
            launch("pack_sorted", PACK_THREADS, self._blocks, slabs, 2),
            launch("sample_blocks", 128, self._sample_rows // 64, divide_up(self._blocks, _SAMPLE_RUN), heads),
            launch("pack_summaries", PACK_THREADS, self._summaries // BLOCK_KEYS, slabs, 2),
            launch("rank_blocks", tiling.warps * 32, self._bands, heads),
            *([] if self._forced_blocks else [launch("judge_cuts", 128, self._sample_rows // 8, heads)]),
            launch("list_tiles", 256, divide_up(self._bands, 8), heads),
            # Bands differ in length, so the card hands them out one by one in both families.
            attend_launch(functions["attend"], heads * self._bands, tiling, dim),
        ]
        return [survey_launch(functions["survey"], self._problem), *launches] if with_survey else launches
