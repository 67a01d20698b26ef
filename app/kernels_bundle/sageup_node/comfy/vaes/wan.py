"""The VAEs of Wan 2.1, Qwen-Image and Wan 2.2, as ComfyUI and WanVideoWrapper have them."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch

from sageup_kernels.ops.conv.blocks import Attention, Enter, FirstFrame, Gather, Leave, PastFirstFrame, Scatter
from sageup_kernels.ops.conv.convolution import Convolution, Parameters, Residual
from sageup_kernels.ops.conv.layers import Norm, Shape
from sageup_kernels.ops.conv.run import Block, all_blocks
from sageup_node.comfy.vaes.parts import PIECE_PIXELS, expect, halving, kind_of, lent, pointwise, shape_of
from sageup_runtime.conv.coding import Coder


def decoder(model: Any, device: torch.device) -> Coder:
    inner, patch, frames_each = model.decoder, _patch(model), _frames_in_a_latent(model)
    whole = [Enter(device), pointwise(model.conv2), _conv(inner.conv1), *_blocks(inner.middle)]
    local = [*_blocks(inner.upsamples), _conv(inner.head[2], inner.head[0])]
    expect(not any(isinstance(block, Attention) for block in all_blocks(local)), "attention outside its middle")
    blocks = [*whole, *local, Leave(inner.head[2].out_channels // patch**2, patch)]
    piece = (2, PIECE_PIXELS // 8 // patch)
    return Coder(blocks, lambda frames: 1 + (frames - 1) * frames_each, piece, strips_from=len(whole))


def encoder(model: Any, device: torch.device) -> Coder:
    """Gives the latent's mean. Frames past the last whole latent frame are left out."""
    inner = model.encoder
    expect(_frames_in_a_latent(model) == 4, "an unusual compression in time")
    blocks = [Enter(device, _patch(model)), _conv(inner.conv1), *_blocks([*inner.downsamples, *inner.middle])]
    blocks += [_conv(inner.head[2], inner.head[0]), pointwise(model.conv1), Leave(model.z_dim)]
    return Coder(blocks, lambda frames: 1 + (frames - 1) // 4, (5, PIECE_PIXELS), judged_channels=model.z_dim)


def _patch(model: Any) -> int:
    return 2 if kind_of(model.decoder.upsamples[0]) == "Up_ResidualBlock" else 1


def _frames_in_a_latent(model: Any) -> int:
    return 1 << sum(model.temperal_downsample)


def _norm(norm: Any, silu: bool = True) -> tuple[Norm, Parameters]:
    expect(kind_of(norm) == "RMS_norm" and not torch.is_tensor(norm.bias), f"an unusual {kind_of(norm)}")
    return Norm(0, 1e-24 / norm.gamma.numel(), silu), lambda like: contextlib.nullcontext((norm.gamma.to(like), None))


def _conv(conv: Any, norm: Any = None, **options: Any) -> Convolution:
    shape = shape_of(conv, **options) if isinstance(conv, torch.nn.Conv2d) else _causal_shape(conv, **options)
    return Convolution(shape, lent(conv), *(() if norm is None else _norm(norm)))


def _causal_shape(conv: Any, **options: Any) -> Shape:
    """WanVideoWrapper pads by itself, and keeps the sizes in `_padding`."""
    expect(kind_of(conv) == "CausalConv3d", f"a {kind_of(conv)}")
    return shape_of(conv, padding=conv._padding[:4:2] if isinstance(conv._padding, tuple) else None, **options)


def _blocks(modules: Iterable[Any]) -> list[Block]:
    blocks: list[Block] = []
    for module in modules:
        expect(kind_of(module) in _DESCRIBERS, f"a {kind_of(module)}")
        blocks += _DESCRIBERS[kind_of(module)](module)
    return blocks


def _residual(block: Any) -> list[Block]:
    first_norm, _, first, second_norm, _, _, second = block.residual
    skip = [] if kind_of(block.shortcut) == "Identity" else [pointwise(block.shortcut)]
    return [Residual([_conv(first, first_norm), _conv(second, second_norm)], skip)]


def _attention(block: Any) -> list[Block]:
    return [Attention(*_norm(block.norm, silu=False), [pointwise(block.to_qkv)], pointwise(block.proj))]


def _resample(block: Any) -> list[Block]:
    in_time, conv = getattr(block, "time_conv", None), block.resample[1]
    if block.mode.startswith("up"):
        doubling = [_conv(in_time, time_phases=2, phases_first=True)] if in_time else []
        return [*(PastFirstFrame(one, also_enters=False) for one in doubling), _conv(conv, doubles_input=True)]
    if not in_time:
        return [halving(conv)]
    halving_time = Convolution(_causal_shape(in_time, time_stride=2), lent(in_time), ends="none", time_stride=2)
    return [halving(conv), PastFirstFrame(halving_time, also_enters=True)]


def _down_level(level: Any) -> list[Block]:
    skip = level.avg_shortcut
    padding = FirstFrame(lambda first: [*[torch.zeros_like(first)] * (skip.factor_t - 1), first])
    return [Residual(_blocks(level.downsamples), [padding, Gather(skip.factor_t, skip.factor_s, skip.out_channels)])]


def _up_level(level: Any) -> list[Block]:
    skip, main = level.avg_shortcut, _blocks(level.upsamples)
    if skip is None:
        return main
    spread = Scatter(skip.factor_t, skip.factor_s, skip.out_channels, lambda place: place // skip.repeats)
    return [Residual(main, [spread, *[FirstFrame(lambda first: [])] * (skip.factor_t - 1)])]


_DESCRIBERS = {
    "ResidualBlock": _residual,
    "AttentionBlock": _attention,
    "Resample": _resample,
    "Resample38": _resample,
    "Down_ResidualBlock": _down_level,
    "Up_ResidualBlock": _up_level,
}
