"""Serves one call of a VAE, once our blocks have given what ComfyUI's own code gives for that VAE."""

import weakref
from typing import Any, NamedTuple

import comfy.model_management
import torch

from sageup_kernels.jit.card import Card, card
from sageup_kernels.ops.conv.layers import Shape
from sageup_kernels.ops.conv.run import Layers, Run
from sageup_node.comfy.vaes.calls import VaeCall
from sageup_node.comfy.vaes.parts import expect, expect_unpatched
from sageup_runtime.checks import relative_error
from sageup_runtime.conv.choices import Choices
from sageup_runtime.conv.coding import Coder, code, fresh_share, int8_layers

_MORE_TOGETHER = 8  # pictures keep no earlier frames, and so have the memory
_AGREEMENT = 0.06  # ComfyUI's own roundings in bf16 mostly come to a third of this
_MOST_ROUNDING = 0.25  # a shift by one pixel makes a larger difference than both together


class TooSmall(Exception):
    """The call would gain nothing."""


class LayerWork(NamedTuple):
    shape: Shape
    multiplications: float
    int8: bool = False


_proofs: "weakref.WeakKeyDictionary[Any, dict[Any, list[LayerWork] | None]]" = weakref.WeakKeyDictionary()
"""For each VAE and kind of call, the work for one input pixel. None where our result was another."""


def serve(call: VaeCall, choices: Choices) -> tuple[torch.Tensor, list[LayerWork]]:
    """Raises `UnsupportedCall` for a VAE that is unknown, patched, or changed by an update."""
    clips, gpu = call.clips, card(torch.empty(0, device=call.device).get_device())
    # Later cards run a VAE in fp32 only where the user has asked for it.
    expect(clips.dtype != torch.float32 or gpu.arch < 80, "been set to fp32")
    expect(not torch.is_autocast_enabled() or clips.dtype == torch.get_autocast_dtype("cuda"), "mixed types")
    proofs, kind = _proofs.setdefault(call.model, {}), (clips.shape[1], clips.dtype, clips.shape[2] > 1)
    if kind not in proofs:
        proofs[kind] = _prove(call, _described(call), gpu, choices)
    expect(proofs[kind], "a result that ours does not match")
    expected = [(one.shape, one.multiplications * clips[0, 0].numel()) for one in proofs[kind] or ()]
    if not choices.is_worth_its_launches(expected, len(clips)):
        raise TooSmall  # before the model is read, which would itself slow so small a call
    coder = _described(call)
    tries_int8 = choices.int8_is_worth_its_check(expected)
    if tries_int8 and (share := fresh_share(coder, clips[0])) < 1:
        tries_int8 = choices.int8_is_worth_its_check((shape, share * work) for shape, work in expected)

    together = coder.is_still and not tries_int8  # a batch of small pictures fills the card as a clip's frames do
    layers, results, work = Layers(choices.prefers_cudnn), [], []
    for at, clip in enumerate(call.before(clips.transpose(0, 2) if together else clips)):
        run = Run(layers, int8_layers(coder, clip, layers, choices.prefers_int8) if tries_int8 else ())
        run.group_elements *= _MORE_TOGETHER if together else 1
        out = None if call.out is None else call.out[at]
        results.append(code(coder, clip, run, out, comfy.model_management.throw_exception_if_processing_interrupted))
        work += _work_of(coder, run)
    result = call.out if call.out is not None else results[0][None] if len(results) == 1 else torch.stack(results)
    expect(clips.dtype != torch.float32 or result.sum().isfinite(), "values beyond our range")
    return call.after(result.transpose(0, 2).contiguous() if together else result), work


def _described(call: VaeCall) -> Coder:
    expect_unpatched(call.model)
    return call.describe(call.model, call.device)


def _work_of(coder: Coder, run: Run, per: int = 1) -> list[LayerWork]:
    return [LayerWork(one.shape, run.work.get(one, 0) / per, one in run.int8) for one in coder.convolutions()]


def _prove(call: VaeCall, coder: Coder, gpu: Card, choices: Choices) -> list[LayerWork] | None:
    """On noise, since a flat picture would hide a mix-up of pixels or frames."""
    clips, (frames, side), run = call.clips, coder.piece, Run(Layers())
    gpu.precompile(
        spec
        for one in coder.convolutions()
        for int8 in {False, choices.prefers_int8(one.shape)}
        for spec in one.specs(gpu, clips.dtype, int8)
    )
    size = (1, clips.shape[1], 2 * frames - 1 if clips.shape[2] > 1 else 1, side // 3, side // 3)
    noise = (torch.randn(size, generator=torch.Generator().manual_seed(0), device="cpu") / 2).to(clips)
    ours = call.after(code(coder, call.before(noise)[0], run)[None])
    theirs = call.theirs(noise)
    if ours.shape != theirs.shape:
        return None

    def distance(other: torch.Tensor) -> float:
        judged = slice(coder.judged_channels or None)
        return relative_error(other[:, judged].to(theirs.device), theirs[:, judged])

    excess = distance(ours) - _AGREEMENT
    # Some VAEs, such as SDXL's encoder, blow roundings up. ComfyUI's own code shows how far, on noise one bit apart.
    nudged = (noise * (1 + bits * torch.finfo(noise.dtype).eps) for bits in (1, -1, 2))
    agrees = excess <= 0 or any(excess <= distance(call.theirs(one)) < _MOST_ROUNDING for one in nudged)
    return _work_of(coder, run, noise[0, 0].numel()) if agrees else None
