"""The compile-time choices of the kernels, and which of them suit which card."""

import math
import struct
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...jit.spec import PRELUDE, WARPGROUPS, WGMMA_ARCH, Spec, Type, digest, divide_up, shared_memory_limit

MOST_FRAMES = 16
INT8 = Type.NONE
"""As an operand's type."""
PREPARE_CALL = struct.Struct(f"<{2 * MOST_FRAMES + 4}Q5i2f4x")  # `Call` in prepare.cu
LAYER_CALL = struct.Struct(f"<{5 * MOST_FRAMES + 4}Q12if4x")  # `Call` in layer.cuh

_CUDA = Path(__file__).with_name("cuda")
_PREPARE_SOURCES = (*PRELUDE, _CUDA / "operand.cuh", _CUDA / "prepare.cu")
_LAYER_START = (*PRELUDE, *(_CUDA / name for name in ("operand.cuh", "layer.cuh", "pack.cu", "block.cuh")))
_LAYER_SOURCES = (*_LAYER_START, _CUDA / "mma.cu")
_WGMMA_SOURCES = (*_LAYER_START, WARPGROUPS, _CUDA / "wgmma.cu")


class Tiling(NamedTuple):
    """Every tiling adds in the same order, and so gives the same bits."""

    rows: int
    """Of 16 pixels, for each warp."""
    warps: int


TILINGS = (Tiling(4, 4), Tiling(2, 8), Tiling(2, 4))


def chunk_steps(operand: Type, channels: int) -> int:
    """How many times 32 bytes of a pixel are taken at once."""
    groups = channels // (32 if operand == INT8 else 16)
    return next(steps for steps in ((2, 3, 1) if operand == INT8 else (2, 1)) if groups % steps == 0)


class PrepareVariant(NamedTuple):
    stream: Type
    operand: Type
    channels: int

    @property
    def chunks(self) -> int:
        return self.channels // (32 * (chunk_steps(INT8, self.channels) if self.operand == INT8 else 1))

    @property
    def quads(self) -> int:
        """The groups of four lanes that share a pixel. Each lane gets two loads or more, to keep the memory busy."""
        return math.gcd(self.chunks, 8, max(1, self.channels // 64))

    def spec(self) -> Spec:
        defines = {"STREAM": self.stream, "OPERAND": self.operand, "CHANNELS": self.channels, "QUADS": self.quads}
        defines["STEPS"] = chunk_steps(self.operand, self.channels)
        entries = ("sum_stretches", "fit_lines", "prepare", "finish")
        return Spec(_PREPARE_SOURCES, tuple(defines.items()), entries, struct_bytes=(("Call", PREPARE_CALL.size),))


class LayerVariant(NamedTuple):
    stream: Type
    operand: Type
    steps: int
    side: int
    tiles: int
    """Of 8 output channels, for each thread block."""
    tiling: Tiling = TILINGS[0]
    uses_wgmma: bool = False

    @property
    def weight_stages(self) -> int:
        return 3 if self.uses_wgmma else 2

    @property
    def shared_bytes(self) -> int:
        """The size of `Shared` in block.cuh."""
        pixels = (15 + self.side) * (self.tiling.rows * self.tiling.warps + self.side - 1)
        plane, chunk = (pixels + 5) // 8 * 8 + 2, 32 * self.steps
        scales = pixels if self.operand == INT8 else 2
        weights = self.weight_stages * self.side * 8 * self.tiles
        return (weights + 2 * plane) * chunk + 16 * divide_up(2 * scales + pixels, 4)

    def fitting(self, arch: int) -> list["LayerVariant"]:
        """With each tiling that this card has room for, the likeliest to win first."""
        if self.uses_wgmma:
            return [self]
        limit = shared_memory_limit(arch)
        choices = [self._replace(tiling=tiling) for tiling in TILINGS]
        # A multiprocessor needs eight warps to hide their waits.
        return sorted(
            (choice for choice in choices if choice.shared_bytes <= limit),
            key=lambda choice: choice.tiling.warps * (limit // (choice.shared_bytes + 512)) < 8,
        )

    @property
    def race_name(self) -> str:
        return f"conv {'int8' if self.operand == INT8 else '16-bit'} {_layer_digest()}"

    def spec(self) -> Spec:
        defines = {"STREAM": self.stream, "OPERAND": self.operand, "STEPS": self.steps, "SIDE": self.side}
        defines |= {"TILES": self.tiles, "ROWS": self.tiling.rows, "WARPS": self.tiling.warps}
        defines |= {"BLOCKS": 8 // self.tiling.warps, "WEIGHT_STAGES": self.weight_stages}
        sizes = (("Call", LAYER_CALL.size), ("Shared", self.shared_bytes))
        shared = (("convolve", self.shared_bytes),)
        sources = _WGMMA_SOURCES if self.uses_wgmma else _LAYER_SOURCES
        return Spec(sources, tuple(defines.items()), ("pack", "convolve"), shared, sizes, self.uses_wgmma)


def layer_variant(
    arch: int, stream: Type, operand: Type, in_channels: int, out_channels: int, side: int
) -> LayerVariant:
    steps = chunk_steps(operand, in_channels)
    if arch == WGMMA_ARCH and operand == stream and not (out_channels % 96 and out_channels % 128):
        # Only one kind of card has wgmma, so this needs no race. The wider layers' small frames need smaller blocks.
        tiles, rows = 16 if out_channels % 96 else 12, 3 if out_channels in (96, 192) else 2
        return LayerVariant(stream, operand, steps, side, tiles, Tiling(rows, 4), uses_wgmma=True)
    widths = (8, 6, 4, 2) if steps < 3 else (6, 4, 2)  # or the registers would not do
    return LayerVariant(
        stream, operand, steps, side, next(tiles for tiles in widths if out_channels % (8 * tiles) == 0)
    )


@cache
def _layer_digest() -> str:
    return digest(_LAYER_SOURCES)
