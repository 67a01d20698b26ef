"""Strips against the whole frame."""

from contextlib import nullcontext

import pytest

pytest.importorskip("torch")

import torch

from sageup_kernels.ops.conv import strips
from sageup_kernels.ops.conv.blocks import Leave, PastFirstFrame, Scatter
from sageup_kernels.ops.conv.convolution import Convolution, Residual
from sageup_kernels.ops.conv.layers import Shape
from sageup_kernels.ops.conv.run import Layers, Run


def decoder(device):
    def conv(**options):
        shape = Shape(16, 16, **options)
        weight = torch.randn(shape.source_shape, device=device).half() / 12
        return Convolution(shape, lambda like: nullcontext((weight, None)))

    doubling = Residual([conv(), conv(doubles_input=True)], [Scatter(1, 2, 16, lambda place: place % 16)])
    late = PastFirstFrame(conv(time_taps=3), also_enters=False)
    return [late, doubling, Residual([conv(), conv()]), conv(doubles_input=True), conv(), Leave(3, 2)]


def decoded(blocks, frames):
    outs = []
    Run(Layers()).through(blocks, frames, outs.append)
    return torch.stack(outs)


@pytest.mark.parametrize("size", [(2, 19), (17, 1)])
def test_strips_give_the_bits_of_the_whole_frame(device, monkeypatch, size):
    blocks, frames = decoder(device), list(torch.randn(2, *size, 16, device=device).half())
    whole, covered = decoded(blocks, frames), 0
    monkeypatch.setattr(strips, "NARROWEST", 40)
    cut = strips.strips_of(blocks, *size)
    for strip in cut:
        part = decoded(strip.blocks, frames)
        assert torch.equal(part, whole[:, *strip.place])
        covered += part.numel()
    assert len(cut) == 3 and covered == whole.numel()
    # The first block of a strip cuts it out, with just what the layers can see around it.
    assert max(cut[1].blocks[0].make(frames[0]).shape[:2]) == 6 + 2 * 4


def test_a_small_frame_stays_whole():
    assert len(strips.strips_of(decoder("cpu"), 99, 60)) == 1
