"""The launches: frames become operands, and operands become frames."""

from collections.abc import Sequence
from functools import lru_cache

import torch

from ...errors import UnsupportedCall
from ...jit.card import Card, card
from ...jit.driver import Launch
from ...jit.spec import FLOAT_TYPES, Type, divide_up
from ...jit.tilings import chosen
from .layers import Frame, Norm, Shape, padded_channels
from .variants import (
    INT8,
    LAYER_CALL,
    MOST_FRAMES,
    PREPARE_CALL,
    LayerVariant,
    PrepareVariant,
    Tiling,
    layer_variant,
)

MOST_CHANNELS = 2048
_THREADS = 256
_MOST_STRETCHES, _STRETCH_ELEMENTS = 512, 16384
_OPERAND_DTYPES = {INT8: torch.uint8, **{kind: dtype for dtype, kind in FLOAT_TYPES.items()}}
# An fp32 VAE may hold values that fp16 cannot, as SDXL's does, where no norm has tamed them.
_FP32_HEADROOM = 256
_NOTHING = (0,) * 3 * MOST_FRAMES

Window = Sequence[torch.Tensor | None]
"""The operand for each tap in time. Leading ones may be None, which stands for zeros."""


def operand_type(dtype: torch.dtype, int8: bool) -> Type:
    return INT8 if int8 else Type.BFLOAT if dtype == torch.bfloat16 else Type.HALF


def prepare(
    frames: Sequence[Frame],
    operand: Type,
    norm: Norm | None,
    gain: torch.Tensor | None = None,
    shift: torch.Tensor | None = None,
) -> list[torch.Tensor]:
    """The operands of up to 16 like frames."""
    first = frames[0]
    (height, width, channels), stream = first.shape, FLOAT_TYPES[first.dtype]
    if norm is None and operand == stream:
        return list(frames)
    if channels % 32:
        if norm is not None or operand == INT8:
            raise UnsupportedCall(f"A norm needs a multiple of 32 channels, not {channels}.")
        return [(frame / _FP32_HEADROOM).half() for frame in frames]
    if channels > MOST_CHANNELS or len(frames) > MOST_FRAMES or (norm and norm.groups and channels % norm.groups):
        raise UnsupportedCall(f"{len(frames)} frames of {channels} channels are not covered.")
    places = _places(frames, first.shape, first)
    gain_at, shift_at = (0 if one is None else _places([one.view(-1)], (channels,), first)[0] for one in (gain, shift))

    gpu, variant, count = card(first.get_device()), PrepareVariant(stream, operand, channels), len(frames)
    groups, pixels = norm.groups if norm else 0, height * width
    launches, stretches, pixel_size = _prepare_launches(gpu, variant, pixels, count, groups)
    operands = [first.new_empty((height, width, pixel_size), dtype=_OPERAND_DTYPES[operand]) for _ in frames]
    sums = lines = 0
    if groups:
        workspace = first.new_empty(count * (stretches + 1) * channels * 2, dtype=torch.float32)
        lines = workspace.data_ptr()
        sums = lines + count * channels * 8
    unused = _NOTHING[: MOST_FRAMES - count]
    kind, epsilon, silu = (2 if groups else 1, norm.epsilon, norm.silu) if norm else (0, 0.0, False)
    call = PREPARE_CALL.pack(
        *(*places, *unused, *[one.data_ptr() for one in operands], *unused, gain_at, shift_at, sums, lines),
        *(pixels, stretches, groups, kind, silu, epsilon, 1 / _headroom(stream, operand, norm is not None)),
    )
    gpu.launch(launches, call)
    return operands


def finish(out: Frame, bias: torch.Tensor | None, residual: Frame | None) -> None:
    """Adds both to a frame in place."""
    (height, width, channels), stream, gpu = out.shape, FLOAT_TYPES[out.dtype], card(out.get_device())
    out_at, residual_at = (0 if one is None else _places([one], out.shape, out)[0] for one in (out, residual))
    bias_at, unused = 0 if bias is None else _places([bias], (channels,), out)[0], _NOTHING[1:MOST_FRAMES]
    call = PREPARE_CALL.pack(residual_at, *unused, out_at, *unused, 0, bias_at, 0, 0, height * width, 0, 0, 0, 0, 0, 0)
    gpu.launch(_finish_launch(gpu, PrepareVariant(stream, stream, channels), out.numel()), call)


class Layer:
    """A convolution whose weights are laid out for the kernel. It needs the given ones no longer."""

    def __init__(
        self,
        shape: Shape,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        operand: Type,
        *,
        after_norm: bool,
        tiling: Tiling | None = None,
    ) -> None:
        stream, outs = FLOAT_TYPES[weight.dtype], padded_channels(shape.outs)
        source_outs, ins, *_taps = source_shape = shape.source_shape
        if (weight.shape if weight.dim() == 5 else weight.unsqueeze(2).shape) != source_shape:
            raise UnsupportedCall(f"Weights of {tuple(weight.shape)} are not those of {shape}.")
        weight = weight.contiguous()
        self._card, self._shape, self._dtype = card(weight.get_device()), shape, weight.dtype
        self._variant, pack, self._pixel_size = _plan_layer(self._card, shape, stream, operand, tiling)
        lines_bytes = 8 * shape.phases * outs
        self.nbytes = lines_bytes + shape.packed_weights * (1 if operand == INT8 else 2)
        self._memory = weight.new_empty(self.nbytes, dtype=torch.uint8)
        self._places = (self._memory.data_ptr() + lines_bytes, self._memory.data_ptr())
        steps = (1, 0) if shape.doubles_input else (1, shape.outs) if shape.phases_first else (shape.phases, 1)
        chunks = padded_channels(ins) * (1 if operand == INT8 else 2) // (32 * self._variant.steps)
        self._sizes = (
            *(chunks, outs, shape.time_taps, shape.time_phases, shape.growth, shape.reflects, ins, shape.outs, *steps),
            _headroom(stream, operand, after_norm),
        )
        sources = (weight.data_ptr(), 0 if bias is None else _places([bias], (source_outs,), weight, alignment=1)[0])
        unused = (*_NOTHING, *_NOTHING[MOST_FRAMES:])
        self._card.launch(pack, LAYER_CALL.pack(*unused, *self._places, *sources, 0, 0, *self._sizes))

    def __call__(self, windows: Sequence[Window], residuals: Sequence[Frame] = ()) -> list[Frame]:
        """A frame for each phase in time of each window, up to 16 in all. Each gets its residual, if there are any."""
        shape, last = self._shape, windows[0][-1]
        count = len(windows) * shape.time_phases
        if last is None or last.dtype != _OPERAND_DTYPES[self._variant.operand] or last.device != self._memory.device:
            raise UnsupportedCall("The operands are not of this layer's type, or not on its card.")
        height, width = last.shape[:2]
        if count > MOST_FRAMES or len(residuals) not in (0, count) or min(height, width) <= shape.reflects:
            raise UnsupportedCall(f"{count} frames of {height} by {width} are not covered.")
        operands: list[int] = []
        for window in windows:
            present = _places([one for one in window if one is not None], (height, width, self._pixel_size), last)
            if len(window) != shape.time_taps or not present:
                raise UnsupportedCall(f"A window needs {shape.time_taps} taps.")
            operands += (*_NOTHING[: len(window) - len(present)], *present, *_NOTHING[: 3 - len(window)])
        size = (height * shape.growth, width * shape.growth, self._sizes[1])
        outs = [last.new_empty(size, dtype=self._dtype) for _ in range(count)]
        call = LAYER_CALL.pack(
            *(*operands, *_NOTHING[len(operands) :], *[out.data_ptr() for out in outs], *_NOTHING[count:MOST_FRAMES]),
            *(*_places(residuals, size, outs[0]), *_NOTHING[len(residuals) : MOST_FRAMES]),
            *(*self._places, 0, 0, height, width, *self._sizes),
        )
        self._card.launch(_convolve_launch(self._card, self._variant, shape, height, width, len(windows)), call)
        return outs


def variant_for(gpu: Card, shape: Shape, stream: Type, operand: Type, tiling: Tiling | None = None) -> LayerVariant:
    """With the given tiling if it fits, or else with the one that won on this card."""
    ins, outs = padded_channels(shape.ins), padded_channels(shape.outs)
    variant = layer_variant(gpu.arch, stream, operand, ins, outs, shape.kernel_side)
    choices = [choice.tiling for choice in variant.fitting(gpu.arch)]
    return variant._replace(tiling=tiling if tiling in choices else chosen(gpu, variant.race_name, choices))


def forget_plans() -> None:
    """Makes later layers ask for their tiling again, as they must after a race."""
    _plan_layer.cache_clear()


def _headroom(stream: Type, operand: Type, after_norm: bool) -> float:
    return _FP32_HEADROOM if stream == Type.FLOAT and operand == Type.HALF and not after_norm else 1


def _places(
    tensors: Sequence[torch.Tensor], shape: Sequence[int], like: torch.Tensor, alignment: int = 16
) -> list[int]:
    """Their addresses, provided that the kernel will find there what it expects."""
    places, dtype, index = [tensor.data_ptr() for tensor in tensors], like.dtype, like.get_device()
    for tensor, place in zip(tensors, places, strict=True):
        same_kind = tensor.shape == shape and tensor.dtype == dtype and tensor.get_device() == index
        if not same_kind or place % alignment or not tensor.is_contiguous():
            raise UnsupportedCall(f"Expected contiguous {tuple(shape)} of {dtype}, and got {tuple(tensor.shape)}.")
    return places


def _pixel_size(variant: PrepareVariant) -> int:
    """An INT8 operand's last dimension counts the bytes of its scales too."""
    return variant.channels + (4 * variant.chunks if variant.operand == INT8 else 0)


@lru_cache(maxsize=1024)
def _prepare_launches(
    gpu: Card, variant: PrepareVariant, pixels: int, frames: int, groups: int
) -> tuple[list[Launch], int, int]:
    functions = gpu.functions(variant.spec())
    stretches = min(_MOST_STRETCHES, divide_up(pixels * variant.channels, _STRETCH_ELEMENTS))
    blocks = {"sum_stretches": stretches, "fit_lines": groups} if groups else {}
    blocks["prepare"] = divide_up(pixels, _THREADS // 4 // variant.quads)
    launches = [Launch(functions[name], count, frames, 1, _THREADS, 1, 1, 0) for name, count in blocks.items()]
    return launches, stretches, _pixel_size(variant)


@lru_cache(maxsize=1024)
def _finish_launch(gpu: Card, variant: PrepareVariant, elements: int) -> list[Launch]:
    return [Launch(gpu.functions(variant.spec())["finish"], divide_up(elements, 8 * _THREADS), 1, 1, _THREADS, 1, 1, 0)]


@lru_cache(maxsize=1024)
def _plan_layer(
    gpu: Card, shape: Shape, stream: Type, operand: Type, tiling: Tiling | None
) -> tuple[LayerVariant, list[Launch], int]:
    odd_phases = shape.doubles_input and (
        shape.time_phases * shape.space_phases > 1 or shape.side != 3 or shape.reflects
    )
    if odd_phases or shape.side not in (1, 3) or shape.time_taps not in (1, 3) or shape.space_phases > 2:
        raise UnsupportedCall(f"{shape} is not covered.")
    if (operand == INT8 and shape.ins % 32) or (operand == Type.BFLOAT and gpu.arch < 80):
        raise UnsupportedCall(f"{shape} cannot be run with such operands on {gpu.name}.")
    variant = variant_for(gpu, shape, stream, operand, tiling)
    pack = Launch(
        gpu.functions(variant.spec())["pack"], padded_channels(shape.outs), shape.phases, 1, _THREADS, 1, 1, 0
    )
    return variant, [pack], _pixel_size(PrepareVariant(stream, operand, padded_channels(shape.ins)))


@lru_cache(maxsize=1024)
def _convolve_launch(
    gpu: Card, variant: LayerVariant, shape: Shape, height: int, width: int, steps: int
) -> list[Launch]:
    rows, warps = variant.tiling
    tiles = divide_up(height, rows * warps) * divide_up(width, 16)
    blocks = tiles * shape.phases * padded_channels(shape.outs) // (8 * variant.tiles)
    return [Launch(gpu.functions(variant.spec())["convolve"], blocks, steps, 1, 32 * warps, 1, 1, variant.shared_bytes)]
