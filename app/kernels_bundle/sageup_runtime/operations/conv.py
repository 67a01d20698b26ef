"""A VAE's norm, SiLU, convolution and residual as an operation."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import functional

from sageup_kernels import UnsupportedCall
from sageup_kernels.jit.card import card
from sageup_kernels.jit.spec import FLOAT_TYPES, Spec
from sageup_kernels.jit.tilings import race
from sageup_kernels.ops.conv.api import Layer, forget_plans, operand_type, prepare, variant_for
from sageup_kernels.ops.conv.convolution import Convolution
from sageup_kernels.ops.conv.layers import Frame, Norm, Shape
from sageup_kernels.ops.conv.reference import convolved, normed
from sageup_kernels.ops.conv.run import Layers, Run
from sageup_kernels.ops.conv.variants import PrepareVariant, layer_variant
from sageup_protocol.operations import CONV
from sageup_runtime.operations.operation import Example, Implementation, Operation, ShapeKey, type_for, usual_type

OURS, INT8, CUDNN = "sageup", "sageup-int8", "cudnn"

TIMED = (
    (Shape(96, 96, 3), (240, 416)),
    (Shape(384, 384, 3), (120, 208)),
    (Shape(128, 128), (512, 512)),
    (Shape(512, 512), (192, 256)),
)
_CHECKED = (
    Shape(128, 128, doubles_input=True),
    Shape(128, 128, 3, reflects=True, time_phases=2, space_phases=2),
    Shape(128, 128, 3, 1, time_phases=2, phases_first=True),
)
_ODD_SIZE = (19, 21)
_FRAMES = 5  # of a 3D case, which makes three of them


class _Case(NamedTuple):
    shape: Shape
    frames: list[Frame]
    planes: torch.Tensor
    """The same as ComfyUI holds them: (1, channels, frames, height, width)."""
    cached: torch.Tensor
    """The first two of those, which it has normed in an earlier step."""
    gain: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor

    @property
    def norm(self) -> Norm:
        return Norm(32 if self.shape.time_taps == 1 else 0, 1e-6)


def key_of(shape: Shape, multiplications: int = 1) -> ShapeKey:
    return ShapeKey(
        f"{'wide' if shape.ins > 160 else 'narrow'} {'2D' if shape.time_taps == 1 else '3D'}", multiplications
    )


def _key(case: _Case) -> ShapeKey:
    pixels = (len(case.frames) - case.shape.time_taps + 1) * case.frames[0].shape[:2].numel()
    return key_of(case.shape, pixels * case.shape.packed_weights)


def _inputs(shape: Shape, size: tuple[int, int], device: str) -> tuple[_Case]:
    torch.manual_seed(shape.ins)
    frames = (_FRAMES if shape.time_taps > 1 else 1, *(size if device != "cpu" else (3, 5)), shape.ins)
    sizes = frames, shape.source_shape, shape.source_shape[:1]
    x, weight, bias = (torch.randn(one, device=device, dtype=usual_type(device)) for one in sizes)
    planes = x.permute(3, 0, 1, 2)[None].contiguous()
    cached = functional.silu(functional.normalize(planes[:, :, :2]) * shape.ins**0.5)
    return (_Case(shape, list(x), planes, cached, x.new_ones(shape.ins, 1, 1, 1), weight / 50, bias),)


def _cases() -> Iterator[Example]:
    for shape in (*_CHECKED, *(shape for shape, _ in TIMED)):
        yield Example(f"{key_of(shape).form}, {shape.phases} phases", partial(_inputs, shape, _ODD_SIZE))
    for shape, size in TIMED:
        yield Example(key_of(shape).form, partial(_inputs, shape, size), is_timed=True)


def _reference(case: _Case) -> torch.Tensor:
    window = [normed(frame.float(), case.norm, None, None) for frame in case.frames[-case.shape.time_taps :]]
    return convolved(window, case.shape, case.weight.float(), case.bias.float())[-1]


def _as_comfyui(case: _Case) -> torch.Tensor:
    """Its steps, on its layout."""
    if case.shape.phases > 1:
        raise UnsupportedCall("Only the timed layers are compared.")
    if case.norm.groups:
        x = functional.silu(functional.group_norm(case.planes[:, :, 0], case.norm.groups, eps=case.norm.epsilon))
        return functional.conv2d(x, case.weight[:, :, 0], case.bias, padding=1)[0].movedim(0, -1)
    x = functional.normalize(case.planes[:, :, 2:]) * case.shape.ins**0.5 * case.gain + 0
    x = torch.cat([case.cached, functional.silu(x)], 2)
    return functional.conv3d(x, case.weight, case.bias, padding=(0, 1, 1))[0, :, -1].movedim(0, -1)


def _ours(name: str, case: _Case) -> torch.Tensor:
    if name == INT8 and not case.shape.suits_int8:
        raise UnsupportedCall("This layer stays in 16 bits.")
    block = Convolution(case.shape, lambda like: nullcontext((case.weight, case.bias)), case.norm, ends="none")
    run = Run(Layers(lambda shape: name == CUDNN), [block] if name == INT8 else [])
    return block.step(run, list(case.frames), last=True)[-1]


def _on_this_card(implementation: Implementation) -> Implementation:
    card(torch.cuda.current_device() if torch.cuda.is_available() else -1)
    return implementation


def _specs(arch: int) -> Iterator[Spec]:
    stream = FLOAT_TYPES[type_for(arch)]
    for shape in (*_CHECKED, *(shape for shape, _ in TIMED)):
        for operand in {stream, operand_type(type_for(arch), shape.suits_int8)}:
            choices = layer_variant(arch, stream, operand, shape.ins, shape.outs, shape.kernel_side).fitting(arch)
            yield from (one.spec() for one in (choices if shape == TIMED[1][0] else choices[:1]))
            yield PrepareVariant(stream, operand, shape.ins).spec()


def _first(layer: Layer, windows: list[list[torch.Tensor]]) -> Frame:
    return layer(windows)[0]


def _race_tilings() -> None:
    gpu, (case,) = card(torch.cuda.current_device()), _inputs(*TIMED[1], "cuda")
    for operand in (operand_type(case.weight.dtype, int8) for int8 in (False, True)):
        variant = variant_for(gpu, case.shape, FLOAT_TYPES[case.weight.dtype], operand)
        if variant.uses_wgmma:
            continue
        windows = [prepare(case.frames[:3], operand, case.norm)] * 2
        layers = {
            one.tiling: Layer(case.shape, case.weight, None, operand, after_norm=True, tiling=one.tiling)
            for one in variant.fitting(gpu.arch)
        }
        race(gpu, variant.race_name, {tiling: partial(_first, layer, windows) for tiling, layer in layers.items()})
    forget_plans()


OPERATION = Operation(
    CONV,
    reference=_reference,
    candidates={
        "pytorch": lambda: _as_comfyui,
        **{name: partial(_on_this_card, partial(_ours, name)) for name in (OURS, CUDNN, INT8)},
    },
    baseline="pytorch",
    cases=_cases,
    key=_key,
    limit=lambda name, case: 0.02 if name == INT8 else 0.008,
    specs=_specs,
    race_tilings=_race_tilings,
    counts_host=False,
)
