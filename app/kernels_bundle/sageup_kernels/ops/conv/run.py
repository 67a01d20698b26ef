"""Takes a clip through a row of blocks, a few frames at a time, so that little of it is in memory at once."""

import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import torch

from ...jit.spec import divide_up
from .api import Layer
from .cudnn import CudnnLayer
from .layers import Frame, Shape
from .variants import MOST_FRAMES

_KEPT_BYTES = 256 << 20

AnyLayer = Layer | CudnnLayer
_Call = TypeVar("_Call", bound=Sequence[Any])


class Block:
    """A part of a VAE. It holds no state, so one block serves any number of runs."""

    parts: Sequence["Block"] = ()
    growth = 1
    """How many times as wide its output is, for a block that can work on strips."""

    def margin(self, wanted: int) -> int:
        """The pixels that it needs around a strip of its input, to be right for so many around that of its output."""
        return divide_up(wanted, self.growth)

    def step(self, run: "Run", frames: list[Frame], last: bool) -> list[Frame]:
        """The output frames that these input frames complete. Takes those out of `frames`, to free their memory."""
        raise NotImplementedError


def all_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        yield from all_blocks(block.parts)


def growth_of(blocks: Sequence[Block]) -> int:
    return math.prod(block.growth for block in blocks)


def margins(blocks: Sequence[Block], wanted: int = 0) -> list[int]:
    """The margin of each block's input, and then `wanted`."""
    return list(accumulate(reversed(blocks), lambda after, block: block.margin(after), initial=wanted))[::-1]


class Layers:
    """The laid-out weights of one call of a VAE. Those past the limit are laid out anew for each use."""

    def __init__(self, prefers_cudnn: Callable[[Shape], bool] = lambda shape: False) -> None:
        self.prefers_cudnn = prefers_cudnn
        self._kept: dict[Hashable, AnyLayer] = {}
        self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], AnyLayer]) -> AnyLayer:
        layer = self._kept.get(key)
        if layer is None:
            layer = make()
            if self._bytes + layer.nbytes <= _KEPT_BYTES:
                self._kept[key], self._bytes = layer, self._bytes + layer.nbytes
        return layer


class Run:
    """One clip's way through the blocks."""

    def __init__(self, layers: Layers, int8: Collection[Block] = (), *, measures: bool = False) -> None:
        """With `measures`, the layers in `int8` are run both ways, and hand on their exact result."""
        self.layers, self.int8, self.measures = layers, int8, measures
        self.group_elements = 8 << 20
        """Smaller frames go through a block together, to fill the card."""
        self.states: dict[Hashable, Any] = {}
        self.errors: dict[Block, torch.Tensor] = {}
        """When measuring: the share of each layer's output that INT8 gets wrong, squared."""
        self.work: dict[Block, int] = {}
        """The multiplications of each convolution."""
        self._previous: dict[Hashable, tuple[Sequence[Any], Any]] | None = None

    def each(self, key: Hashable, calls: list[_Call], work: Callable[[list[_Call]], list[Any]]) -> list[Any]:
        """`work` gives a result for each call. One on the very frames of the last gets that one's result."""
        if self._previous is None or not calls:
            return work(calls) if calls else []
        (before, result), fresh, picks = self._previous.get(key, ((), None)), [], []
        for call in calls:
            if len(call) != len(before) or not all(map(operator.is_, call, before)):
                fresh.append(call)
            before = call
            picks.append(len(fresh))
        results = [result, *(work(fresh) if fresh else ())]
        self._previous[key] = before, results[-1]
        return [results[pick] for pick in picks]

    def through(self, blocks: Sequence[Block], frames: Sequence[Frame], take: Callable[[Frame], None]) -> None:
        """`take` gets each output frame. Where a frame is given twice in a row, no work is done twice."""
        if any(map(operator.is_, frames, frames[1:])):
            self._previous = {}
        self._push(blocks, [[] for _ in blocks], list(frames), True, take)
        self.states.clear()
        self._previous = None

    def _push(
        self,
        blocks: Sequence[Block],
        queues: list[list[Frame]],
        frames: list[Frame],
        last: bool,
        take: Callable[[Frame], None],
    ) -> None:
        if not blocks:
            while frames:
                take(frames.pop(0))
            return
        queue = queues[0]
        queue += frames
        frames.clear()
        size = min(max(self.group_elements // queue[0].numel(), 1), MOST_FRAMES // 2) if queue else 1
        while last or len(queue) >= size:
            group, is_final = queue[:size], last and len(queue) <= size
            del queue[:size]
            self._push(blocks[1:], queues[1:], blocks[0].step(self, group, is_final), is_final, take)
            if is_final:
                return
