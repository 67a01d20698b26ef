"""Norms and convolutions against float64."""

import pytest

pytest.importorskip("torch")

import torch
from torch.nn.functional import pad

from sageup_kernels import UnsupportedCall
from sageup_kernels.ops.conv.api import Layer, operand_type, prepare
from sageup_kernels.ops.conv.cudnn import CudnnLayer
from sageup_kernels.ops.conv.layers import Norm, Shape, padded_channels
from sageup_kernels.ops.conv.reference import convolved, normed
from sageup_kernels.ops.conv.variants import TILINGS

PIXEL, GROUP = Norm(0, 1e-8), Norm(32, 1e-6)
LAYERS = {
    "causal": (Shape(96, 96, 3), PIXEL),
    "picture": (Shape(128, 64), GROUP),
    "doubling": (Shape(64, 64, doubles_input=True), None),
    "narrow-chunks": (Shape(160, 64, reflects=True), PIXEL),
    "depth-to-space": (Shape(64, 64, 3, reflects=True, time_phases=2, space_phases=2), None),
    "time-only": (Shape(32, 32, 3, 1, time_phases=2, phases_first=True), None),
    "wide": (Shape(48, 128), None),
    "wide-doubling": (Shape(32, 96, doubles_input=True), None),
    "first": (Shape(3, 32, 3), None),
    "last": (Shape(96, 3), PIXEL),
}
CASES = [(name, int8) for name, (shape, _) in LAYERS.items() for int8 in {False, shape.suits_int8}]


def run(device, shape, norm, int8, dtype=torch.float16, size=(19, 21), tiling=None, spoil=lambda frames: None):
    """Our two steps, the first of which has only its last tap, and the exact ones."""
    random = lambda *size: torch.randn(size, device=device).to(dtype)  # noqa: E731
    frames = [pad(random(*size, shape.ins) + 0.5, (0, -shape.ins % 16)) for _ in range(shape.time_taps)]
    spoil(frames)
    weight, bias = random(*shape.source_shape) / (shape.ins * shape.time_taps * 9) ** 0.5, random(shape.source_shape[0])
    gain, shift = (1 + random(shape.ins) / 4, random(shape.ins) / 4) if norm else (None, None)
    out_size = (size[0] * shape.growth, size[1] * shape.growth, padded_channels(shape.outs))
    residuals = [random(*out_size) / 4 for _ in range(2 * shape.time_phases)]

    operand = operand_type(dtype, int8)
    operands, empty = prepare(frames, operand, norm, gain, shift), shape.time_taps - 1
    layer = Layer(shape, weight, bias, operand, after_norm=bool(norm), tiling=tiling)
    ours = layer([[None] * empty + operands[:1], operands], residuals)

    exact = [normed(frame.double(), norm, gain, shift) for frame in frames]
    windows = ([torch.zeros_like(exact[0])] * empty + exact[:1], exact)
    outs = torch.cat([convolved(window, shape, weight.double(), bias.double()) for window in windows])
    return torch.stack(ours), pad(outs, (0, -shape.outs % 16)) + torch.stack(residuals)


def worst_pixel(ours, exact):
    return float((ours - exact).norm(dim=-1).max() / exact.norm(dim=-1).mean())


@pytest.mark.parametrize(("name", "int8"), CASES)
def test_each_kind_of_layer(device, name, int8):
    assert worst_pixel(*run(device, *LAYERS[name], int8)) < (0.02 if int8 else 0.002)


@pytest.mark.parametrize("int8", [False, True])
def test_fp32_frames_may_hold_more_than_fp16_can(device, int8):
    results = run(device, *LAYERS["doubling"], int8, torch.float32, (1, 1), spoil=lambda frames: frames[0].mul_(1e6))
    assert worst_pixel(*results) < (0.03 if int8 else 0.002)


def test_bf16(device, request):
    if "sm75" in request.node.name:
        with pytest.raises(UnsupportedCall, match="such operands"):
            run(device, *LAYERS["picture"], False, torch.bfloat16)
    else:
        assert worst_pixel(*run(device, *LAYERS["picture"], False, torch.bfloat16, (5, 3))) < 0.01


def test_every_tiling_gives_the_same_bits(device):
    results = []
    for tiling in TILINGS:
        torch.manual_seed(1)
        results.append(run(device, *LAYERS["picture"], True, size=(17, 9), tiling=tiling)[0])
    assert all(torch.equal(results[0], other) for other in results[1:])


@pytest.mark.parametrize("name", ["causal", "picture"])
def test_cudnn_with_our_bias_and_residual(device, name, monkeypatch):
    monkeypatch.setitem(globals(), "Layer", lambda shape, weight, bias, *_, **__: CudnnLayer(shape, weight, bias))
    assert worst_pixel(*run(device, *LAYERS[name], False, size=(5, 7))) < 0.002


def test_int8_passes_a_nan_on(device):
    ours, exact = run(
        device, *LAYERS["doubling"], True, size=(5, 5), spoil=lambda frames: frames[0][2, 2, 7].fill_(torch.nan)
    )
    assert torch.equal(ours.isnan(), exact.isnan())


def test_tensors_that_the_kernel_would_overrun_are_refused(device):
    shape, half = Shape(32, 32), operand_type(torch.float16, False)
    weight, frame = (torch.ones(size, device=device).half() for size in ((32, 32, 3, 3), (4, 4, 32)))
    layer = Layer(shape, weight, None, half, after_norm=False)
    for wrong in (
        lambda: Layer(shape._replace(time_taps=3), weight, None, half, after_norm=False),
        lambda: Layer(shape, weight, weight.flatten()[:31], half, after_norm=False),
        lambda: layer([[frame[..., :16].contiguous()]]),
        lambda: layer([[frame], [frame[:3]]]),
        lambda: layer([[frame]], [frame[:3]]),
        lambda: layer([[frame]] * 17),
        lambda: prepare([frame], half, PIXEL, weight.flatten()[:24]),
    ):
        with pytest.raises(UnsupportedCall):
            wrong()
