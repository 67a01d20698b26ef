"""Encodes or decodes one clip, after trying INT8 on a piece of it."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import functional

from sageup_kernels.ops.conv.convolution import Convolution
from sageup_kernels.ops.conv.layers import Frame, Shape
from sageup_kernels.ops.conv.run import Block, Layers, Run, all_blocks, growth_of
from sageup_kernels.ops.conv.strips import Strip, strips_of

LEAST_DECIBELS = 48.0
"""Of the piece. The whole clip is to keep 45, though its rest may fare 3 dB worse."""
_MORE_FOR_PICTURES = 6.0
"""In SDXL's VAE, which looks like any other for pictures, 16 bits alone may come close to the 45."""

_FEWEST_FOR_STRIPS = 2  # a single picture has no earlier frames to hold
_MOST_TRIES = 3
_LEAST_SHARE = 0.25  # of the work. Less in INT8 is not worth another try


class Coder(NamedTuple):
    """One direction of a VAE."""

    blocks: Sequence[Block]
    frames_out: Callable[[int], int]
    piece: tuple[int, int]
    """The frames and the side of an input that is just large enough to judge INT8 on."""
    judged_channels: int = 0
    """Of an encoder: those that hold the latent. With 0 the output is a picture from -1 to 1."""
    is_still: bool = False
    """Its frames have nothing to do with each other."""
    strips_from: int = 0
    """From this block on, a long clip of large frames is decoded in strips. With 0 it never is."""

    def convolutions(self) -> list[Convolution]:
        return [block for block in all_blocks(self.blocks) if isinstance(block, Convolution)]


def code(
    coder: Coder,
    clip: torch.Tensor,
    run: Run,
    out: torch.Tensor | None = None,
    between_frames: Callable[[], None] = lambda: None,
) -> torch.Tensor:
    """Both `clip` and the result are (channels, frames, height, width)."""
    frames = _frames_of(coder, clip)
    count, expected = 0, coder.frames_out(len(frames))
    strips, size = [Strip(coder.blocks, ())], list[int]()
    if coder.strips_from and len(frames) >= _FEWEST_FOR_STRIPS:
        latents, frames, rest = frames, [], coder.blocks[coder.strips_from :]
        run.through(coder.blocks[: coder.strips_from], latents, frames.append)
        strips = strips_of(rest, *frames[0].shape[:2])
        size = [side * growth_of(rest) for side in frames[0].shape[:2]]

    def take(strip: Strip, frame: Frame) -> None:
        nonlocal out, count
        if out is None:
            out = frame.new_empty((frame.shape[2], expected, *(size or frame.shape[:2])))
        out[:, count].movedim(0, -1)[strip.place] = frame
        count += 1
        between_frames()

    for strip in strips:
        count = 0
        run.through(strip.blocks, frames, partial(take, strip))
        if count != expected:
            raise RuntimeError(f"The VAE gave {count} frames, not {expected}.")
    assert out is not None
    return out


def _frames_of(coder: Coder, clip: torch.Tensor) -> list[Frame]:
    """An encoder's frames that repeat, as the grey ones after an image-to-video's picture do, are one object."""
    frames = list(clip.movedim(0, -1))
    for at in range(1, len(frames) if coder.judged_channels else 0):
        if torch.equal(frames[at], frames[at - 1]):
            frames[at] = frames[at - 1]
    return frames


def fresh_share(coder: Coder, clip: torch.Tensor) -> float:
    """Of the frames that differ from the one before. The others cost little."""
    frames = _frames_of(coder, clip)
    return len(set(map(id, frames))) / len(frames)


def int8_layers(coder: Coder, clip: torch.Tensor, layers: Layers, pays: Callable[[Shape], bool]) -> set[Block]:
    """Those with which a piece of the clip stays close to its exact result. This depends on the data alone."""
    chosen: set[Block] = {one for one in coder.convolutions() if pays(one.shape)}
    piece, exact_run = busiest_piece(clip, *coder.piece), Run(Layers())
    exact, errors = code(coder, piece, exact_run), None
    decibels = LEAST_DECIBELS + (_MORE_FOR_PICTURES if coder.is_still else 0)
    for _ in range(_MOST_TRIES):
        excess = _squared_error(coder, code(coder, piece, Run(layers, chosen)), exact) * 10 ** (decibels / 10)
        if excess <= 1:
            return chosen
        if not math.isfinite(excess):
            break
        errors = errors or _errors_of_layers(coder, piece, layers, chosen)
        chosen = _least_harmful(chosen, errors, exact_run.work, share=0.8 / excess)
        if sum(exact_run.work[one] for one in chosen) < _LEAST_SHARE * sum(exact_run.work.values()):
            break
    return set()


def busiest_piece(clip: torch.Tensor, frames: int, side: int) -> torch.Tensor:
    """The first frames, where they have the most detail. A flat sky would pass any check."""
    first, stride = clip[:, 0].float(), max(side // 2, 1)
    height, width = min(side, first.shape[1]), min(side, first.shape[2])
    detail = (first - first.roll((1, 1), (1, 2))).abs().sum(0, keepdim=True)
    scores = functional.avg_pool2d(detail, (height, width), stride)[0]
    top, left = (stride * place for place in divmod(int(scores.argmax()), scores.shape[1]))
    return clip[:, :frames, top : top + height, left : left + width]


def _squared_error(coder: Coder, rough: torch.Tensor, exact: torch.Tensor) -> float:
    """Against the range of the values. A latent's is taken as four standard deviations, which a picture's is too."""
    if not coder.judged_channels:
        return float((rough.float().clamp(-1, 1) - exact.float().clamp(-1, 1)).square().mean() / 4)
    rough, exact = rough[: coder.judged_channels].float(), exact[: coder.judged_channels].float()
    return float((rough - exact).square().mean() / (16 * exact.var()))


def _errors_of_layers(coder: Coder, piece: torch.Tensor, layers: Layers, int8: Collection[Block]) -> dict[Block, float]:
    run = Run(layers, int8, measures=True)
    code(coder, piece, run)
    return dict(zip(run.errors, torch.stack(list(run.errors.values())).tolist(), strict=True))


def _least_harmful(chosen: set[Block], errors: dict[Block, float], work: dict[Block, int], share: float) -> set[Block]:
    """The layers that do the most work within that share of the error, since errors add up as their squares do."""
    ranked = sorted((one for one in errors if one in chosen), key=lambda one: errors[one] / work[one])
    left, kept = share * sum(errors[one] for one in ranked), set()
    for one in ranked:
        if errors[one] <= left:
            left -= errors[one]
            kept.add(one)
    return kept
