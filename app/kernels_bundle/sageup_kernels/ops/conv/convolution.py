"""The blocks that our kernels serve: a convolution, with the norm before it and the residual after it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

from ...jit.card import Card
from ...jit.spec import FLOAT_TYPES, Spec, Type
from .api import Layer, operand_type, prepare, variant_for
from .cudnn import CudnnLayer, suits_cudnn
from .layers import Frame, Norm, Shape
from .run import AnyLayer, Block, Run, growth_of, margins
from .variants import MOST_FRAMES, PrepareVariant

Parameters = Callable[[Frame], AbstractContextManager[tuple[Any, Any]]]
"""Lends a weight and a bias, or a gain and a shift, in the type and on the card of the given frame."""


def no_parameters(_like: Frame) -> AbstractContextManager[tuple[None, None]]:
    return nullcontext((None, None))


def operands_of(frames: Sequence[Frame], operand: Type, norm: Norm | None, gains: Parameters) -> list[torch.Tensor]:
    with gains(frames[0]) as (gain, shift):
        return [one for some in _groups(frames, MOST_FRAMES) for one in prepare(some, operand, norm, gain, shift)]


@dataclass(eq=False)
class Convolution(Block):
    shape: Shape
    parameters: Parameters
    norm: Norm | None = None
    gains: Parameters = no_parameters
    ends: Literal["zeros", "first", "both", "none"] = "zeros"
    """What pads the clip in time: zeros or its first frame before it, or its first and last frames around it."""
    time_stride: int = 1

    def __post_init__(self) -> None:
        self.growth = self.shape.growth

    def margin(self, wanted: int) -> int:
        rim = self.shape.side // 2
        return super().margin(wanted + rim) if self.shape.doubles_input else super().margin(wanted) + rim

    def step(self, run: Run, frames: list[Frame], last: bool, skipped: list[Frame] | None = None) -> list[Frame]:
        """Takes a frame from `skipped` for each that it makes, and adds it."""
        int8 = self in run.int8
        if not (int8 and run.measures):
            return self._step(run, frames, last, skipped, int8)
        rough = self._step(run, list(frames), last, skipped and list(skipped), True)
        exact = self._step(run, frames, last, skipped, False)
        if exact:
            # Channel by channel, or one large channel would hide the harm to all others.
            theirs = torch.stack(exact).flatten(0, 2).float()
            wrong = (torch.stack(rough).flatten(0, 2) - theirs).square().sum(0) / (theirs.square().sum(0) + 1e-30)
            run.errors[self] = wrong.mean()
        return exact

    def specs(self, gpu: Card, dtype: torch.dtype, int8: bool) -> Iterator[Spec]:
        stream, operand = FLOAT_TYPES[dtype], operand_type(dtype, int8)
        yield variant_for(gpu, self.shape, stream, operand).spec()
        if self.shape.ins % 32 == 0:
            yield PrepareVariant(stream, operand, self.shape.ins).spec()

    def _step(self, run: Run, frames: list[Frame], last: bool, skipped: list[Frame] | None, int8: bool) -> list[Frame]:
        key, taps = (self, int8), self.shape.time_taps
        if frames:
            is_first = key not in run.states
            like, waiting = run.states.setdefault(key, (frames[0].new_empty(0), []))
            waiting += run.each((key, "operands"), [(frame,) for frame in frames], partial(self._prepare, int8))
            frames.clear()
            if is_first and self.ends != "none":
                waiting[:0] = [None if self.ends == "zeros" else waiting[0]] * ((taps - 1) >> (self.ends == "both"))
        elif key not in run.states:
            return []
        like, waiting = run.states.pop(key) if last else run.states[key]
        if last and self.ends == "both":
            waiting += waiting[-1:] * (taps // 2)
        calls = []
        while len(waiting) >= taps:
            residuals = [skipped.pop(0) for _ in range(self.shape.time_phases)] if skipped is not None else []
            calls.append([*waiting[:taps], *residuals])
            del waiting[: self.time_stride]
        return [out for outs in run.each(key, calls, partial(self._convolve, run, like, int8)) for out in outs]

    def _prepare(self, int8: bool, calls: list[tuple[Frame]]) -> list[torch.Tensor]:
        frames = [frame for (frame,) in calls]
        return operands_of(frames, operand_type(frames[0].dtype, int8), self.norm, self.gains)

    def _convolve(self, run: Run, like: Frame, int8: bool, calls: list[list[Any]]) -> list[Sequence[Frame]]:
        taps, phases, outs = self.shape.time_taps, self.shape.time_phases, []
        operand = calls[0][taps - 1]
        cudnn = run.layers.prefers_cudnn(self.shape) and suits_cudnn(self.shape, operand, like.dtype)
        layer = run.layers.get((self, int8, cudnn), partial(self._lay_out, like, int8, cudnn))
        for some in _groups(calls, MOST_FRAMES // phases):
            outs += layer([call[:taps] for call in some], [frame for call in some for frame in call[taps:]])
        pixels = operand.shape[:2].numel() * sum([one is not None for call in calls for one in call[:taps]])
        run.work[self] = run.work.get(self, 0) + pixels * self.shape.packed_weights // taps
        return _groups(outs, phases)

    def _lay_out(self, like: Frame, int8: bool, cudnn: bool) -> AnyLayer:
        with self.parameters(like) as (weight, bias):
            if cudnn:
                return CudnnLayer(self.shape, weight, bias)
            return Layer(self.shape, weight, bias, operand_type(like.dtype, int8), after_norm=self.norm is not None)


class Residual(Block):
    """The sum of two rows of blocks. An empty row hands its input on."""

    def __init__(self, main: Sequence[Block], skip: Sequence[Block] = ()) -> None:
        self._main, self._skip, self.parts = main, skip, (*main, *skip)
        self.growth = growth_of(main)

    def margin(self, wanted: int) -> int:
        return max(margins(row, wanted)[0] for row in (self._main, self._skip))

    def step(self, run: Run, frames: list[Frame], last: bool) -> list[Frame]:
        skipped = run.states.setdefault(self, [])
        skipped += _in_turn(self._skip, run, list(frames), last)
        final = self._main[-1]
        if isinstance(final, Convolution):
            return final.step(run, _in_turn(self._main[:-1], run, frames, last), last, skipped)
        pairs = [(out, skipped.pop(0)) for out in _in_turn(self._main, run, frames, last)]
        return run.each(self, pairs, lambda fresh: [out + other for out, other in fresh])


def _in_turn(blocks: Sequence[Block], run: Run, frames: list[Frame], last: bool) -> list[Frame]:
    for block in blocks:
        frames = block.step(run, frames, last)
    return frames


def _groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
