"""Cuts large frames into strips, so that a video decoder holds the earlier frames of only one strip at a time.

Each strip has as much of its neighbours as its layers can see, so unlike tiles they give the whole frame's result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from .blocks import FrameByFrame
from .layers import Frame
from .run import Block, growth_of, margins

NARROWEST = 400
"""In pixels of the output. The margins of such a strip add about a tenth to its work."""


class Strip(NamedTuple):
    blocks: Sequence[Block]
    """They take whole frames, and give the strip."""
    place: tuple[slice, ...]
    """In an output frame."""


@dataclass(eq=False)
class _Crop(FrameByFrame):
    place: tuple[slice, ...]

    def make(self, frame: Frame) -> Frame:
        return frame[self.place].contiguous()


def strips_of(blocks: Sequence[Block], height: int, width: int) -> list[Strip]:
    """Across the longer side of the input. No block may look at the whole frame, as attention does."""
    length = max(height, width)
    count = min(max(length * growth_of(blocks) // NARROWEST, 1), length)
    edges = [length * number // count for number in range(count + 1)]
    return [_strip(blocks, int(width >= height), length, *ends) for ends in pairwise(edges)]


def _strip(blocks: Sequence[Block], axis: int, length: int, start: int, end: int) -> Strip:
    def place(first: int, last: int) -> tuple[slice, ...]:
        return (*[slice(None)] * axis, slice(first, last))

    row: list[Block] = []
    held_from, scale = 0, 1
    for block, margin in zip(blocks, margins(blocks), strict=False):
        if not row or block.growth > 1:  # a crop is a copy, which is cheapest just before the frames grow
            first, last = max(start * scale - margin, 0), min(end * scale + margin, length * scale)
            row.append(_Crop(place(first - held_from, last - held_from)))
            held_from = first
        row.append(block)
        held_from, scale = held_from * block.growth, scale * block.growth
    row.append(_Crop(place(start * scale - held_from, end * scale - held_from)))
    return Strip(row, place(start * scale, end * scale))
