"""The blocks that PyTorch's own kernels serve well enough, and those that only order the frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from ...jit.spec import FLOAT_TYPES
from .convolution import Parameters, operands_of
from .layers import Frame, Norm
from .run import Block, Run


class FrameByFrame(Block):
    def make(self, frame: Frame) -> Frame:
        raise NotImplementedError

    def step(self, run: Run, frames: list[Frame], last: bool) -> list[Frame]:
        outs = run.each(self, [(frame,) for frame in frames], lambda fresh: [self.make(*call) for call in fresh])
        frames.clear()
        return outs


@dataclass(eq=False)
class Enter(FrameByFrame):
    """Makes frames of any (height, width, channels) views, wherever they lie. A patch of pixels becomes one."""

    device: torch.device
    patch: int = 1

    def make(self, frame: Frame) -> Frame:
        frame = frame.to(self.device)
        if self.patch > 1:
            frame = (
                frame.unflatten(1, (-1, self.patch)).unflatten(0, (-1, self.patch)).permute(0, 2, 4, 3, 1).flatten(2)
            )
        return functional.pad(frame, (0, -frame.shape[2] % 16)).contiguous()


@dataclass(eq=False)
class Leave(FrameByFrame):
    """Undoes `Enter`, and keeps so many channels."""

    channels: int
    patch: int = 1

    def __post_init__(self) -> None:
        self.growth = self.patch

    def make(self, frame: Frame) -> Frame:
        frame = frame[..., : self.channels * self.patch**2]
        if self.patch == 1:
            return frame
        return frame.unflatten(2, (-1, self.patch, self.patch)).permute(0, 4, 1, 3, 2).flatten(2, 3).flatten(0, 1)


@dataclass(eq=False)
class Pointwise(FrameByFrame):
    parameters: Parameters

    def make(self, frame: Frame) -> Frame:
        with self.parameters(frame) as (weight, bias):
            return functional.linear(frame, weight.flatten(1), bias)


@dataclass(eq=False)
class Halve(FrameByFrame):
    """Three by three taps with a stride of two, and zeros on the right and below."""

    parameters: Parameters

    def make(self, frame: Frame) -> Frame:
        padded = functional.pad(frame, (0, 0, 0, 1, 0, 1))[None].permute(0, 3, 1, 2)
        with self.parameters(frame) as (weight, bias):
            return functional.conv2d(padded, weight, bias, stride=2)[0].permute(1, 2, 0).contiguous()


@dataclass(eq=False)
class Attention(FrameByFrame):
    """One head over the pixels of a frame, added to the frame."""

    norm: Norm
    gains: Parameters
    projections: Sequence[Pointwise]
    """Of Q, K and V, or one for all three."""
    output: Pointwise

    def make(self, frame: Frame) -> Frame:
        tokens = operands_of([frame], FLOAT_TYPES[frame.dtype], self.norm, self.gains)[0].flatten(0, 1)[None, None]
        parts = [projection.make(tokens) for projection in self.projections]
        attended = functional.scaled_dot_product_attention(*(parts if len(parts) == 3 else parts[0].chunk(3, -1)))
        return self.output.make(attended).view(frame.shape).add_(frame)


@dataclass(eq=False)
class Gather(Block):
    """Moves frames and pixels into channels, ordered as (channel, frame, row, column), and averages neighbours."""

    frames: int
    pixels: int
    outs: int

    def step(self, run: Run, frames: list[Frame], last: bool) -> list[Frame]:
        waiting, calls = run.states.setdefault(self, []), []
        waiting += frames
        frames.clear()
        while len(waiting) >= self.frames:
            calls.append([waiting.pop(0) for _ in range(self.frames)])
        return run.each(self, calls, lambda fresh: [self._make(call) for call in fresh])

    def _make(self, frames: list[Frame]) -> Frame:
        x = torch.stack(frames).unflatten(2, (-1, self.pixels)).unflatten(1, (-1, self.pixels))
        return x.permute(1, 3, 5, 0, 2, 4).flatten(2).unflatten(2, (self.outs, -1)).mean(3).contiguous()


@dataclass(eq=False)
class Scatter(Block):
    """Moves channels into frames and pixels."""

    frames: int
    pixels: int
    outs: int
    source: Callable[[torch.Tensor], torch.Tensor]
    """The input channel for each place in the order (channel, frame, row, column)."""

    def __post_init__(self) -> None:
        self.growth = self.pixels

    def step(self, run: Run, frames: list[Frame], last: bool) -> list[Frame]:
        outs: list[Frame] = []
        while frames:
            frame = frames.pop(0)
            if self not in run.states:
                places = torch.arange(self.outs * self.frames * self.pixels**2, device=frame.device)
                run.states[self] = self.source(places).view(self.outs, self.frames, -1).permute(1, 2, 0).flatten(1)
            for channels in run.states[self]:
                spread = frame.index_select(2, channels).unflatten(2, (self.pixels, self.pixels, -1))
                outs.append(spread.transpose(1, 2).flatten(2, 3).flatten(0, 1).contiguous())
        return outs


@dataclass(eq=False)
class FirstFrame(Block):
    """Video VAEs keep their first frame apart. This replaces it with the frames that `change` gives."""

    change: Callable[[Frame], list[Frame]]

    def step(self, run: Run, frames: list[Frame], last: bool) -> list[Frame]:
        if frames and self not in run.states:
            run.states[self] = True
            frames[:1] = self.change(frames[0])
        return frames


class PastFirstFrame(Block):
    """The first frame goes round the block. If it `also_enters`, the block gets it too."""

    def __init__(self, block: Block, *, also_enters: bool) -> None:
        self.parts, self._also_enters = (block,), also_enters

    def margin(self, wanted: int) -> int:
        return self.parts[0].margin(wanted)

    def step(self, run: Run, frames: list[Frame], last: bool) -> list[Frame]:
        first = []
        if frames and self not in run.states:
            run.states[self] = True
            first = [frames[0] if self._also_enters else frames.pop(0)]
        return first + self.parts[0].step(run, frames, last)
