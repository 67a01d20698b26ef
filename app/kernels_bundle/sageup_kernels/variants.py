"""The compile-time choices of a kernel, and which of them suit which card."""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path

FAMILIES = ("mma", "wgmma")
OLDEST_ARCH = 75
WGMMA_ARCH = 90
WGMMA_HEAD_DIMS = (64, 128)
LARGEST_HEAD_DIM = 256

_SOURCE_DIR = Path(__file__).with_name("cuda")
_SHARED_SOURCES = ("common.cuh", "rotate.cuh", "prepare.cu", "softmax.cuh")


class Type(IntEnum):
    """As `Type` in common.cuh."""

    NONE = 0
    BOOL = 1
    HALF = 2
    BFLOAT = 3
    FLOAT = 4


@dataclass(frozen=True)
class Tiling:
    """How the work is cut up. Tuning on the user's card picks among these."""

    family: str
    keys: int
    warps: int
    row_tiles: int = 1
    """Tiles of 16 queries for each warp."""
    blocks: int = 1
    """Blocks that are to fit one multiprocessor, which caps the registers."""
    stages: int = 1
    overlap: bool = False
    """More independent work in flight, for more registers."""

    @property
    def rows(self) -> int:
        return self.warps * self.row_tiles * 16

    @property
    def threads(self) -> int:
        producer_warps = 4 if self.family == "wgmma" else 0
        return (self.warps + producer_warps) * 32

    def tile_bytes(self, head_dim: int) -> int:
        """The size of `Tile` in common.cuh."""
        return 128 + self.keys * (4 + padded_dim(head_dim) + head_dim)

    def shared_bytes(self, head_dim: int) -> int:
        barriers = 16 * self.stages if self.family == "wgmma" else 0
        return self.stages * self.tile_bytes(head_dim) + self.rows * padded_dim(head_dim) + barriers


@dataclass(frozen=True)
class Variant:
    """All that one compiled module depends on, apart from the card."""

    tiling: Tiling
    head_dim: int
    element: Type
    aligned: bool = True
    """Channels are neighbours in memory, and every row starts on a multiple of 16 bytes."""
    row_mask: Type = Type.NONE
    """A mask that differs between queries. One that does not is folded into the packed keys."""
    causal: bool = False

    def source(self) -> str:
        tiling = self.tiling
        defines = {
            "HEAD_DIM": self.head_dim,
            "ELEMENT": self.element,
            "ALIGNED": self.aligned,
            "ROW_MASK": self.row_mask,
            "CAUSAL": self.causal,
            "KEYS": tiling.keys,
            "WARPS": tiling.warps,
            "ROW_TILES": tiling.row_tiles,
            "BLOCKS": tiling.blocks,
            "STAGES": tiling.stages,
            "OVERLAP": tiling.overlap,
        }
        return (
            "".join(f"#define {name} {int(value)}\n" for name, value in defines.items())
            + _family_source(tiling.family)
            + f"static_assert(sizeof(Tile) == {tiling.tile_bytes(self.head_dim)});\n"
            + f"static_assert(sizeof(Shared) == {tiling.shared_bytes(self.head_dim)});\n"
        )


def padded_dim(head_dim: int) -> int:
    return -(-head_dim // 32) * 32


def shared_memory_limit(arch: int) -> int:
    """Bytes for one block. A card that we do not know is taken for an RTX."""
    return {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}.get(arch, 99) * 1024


def tilings(family: str, arch: int, head_dim: int) -> tuple[Tiling, ...]:
    """The tilings worth timing on this card. The first is used until they have been timed."""
    if family == "wgmma":
        return (
            Tiling("wgmma", 128, 12, stages=4, overlap=head_dim == 64),
            Tiling("wgmma", 128, 8, stages=4, overlap=True),
        )
    if head_dim > 128:
        choices = [Tiling("mma", 64, 4, blocks=2), Tiling("mma", 64, 8)]
    elif arch == OLDEST_ARCH:
        choices = [Tiling("mma", 64, 8, row_tiles=2), Tiling("mma", 64, 4, blocks=2), Tiling("mma", 128, 8)]
    else:
        choices = [
            Tiling("mma", 128, 4, row_tiles=2, blocks=2),
            Tiling("mma", 64, 4, row_tiles=2, blocks=2, overlap=True),
            Tiling("mma", 128, 4, blocks=3),
        ]
    return tuple(tiling for tiling in choices if tiling.shared_bytes(head_dim) <= shared_memory_limit(arch))


@cache
def source_digest() -> str:
    return hashlib.sha256("".join(map(_family_source, FAMILIES)).encode()).hexdigest()[:16]


@cache
def _family_source(family: str) -> str:
    names = (*_SHARED_SOURCES, f"{family}.cu")
    return "".join(f'#line 1 "{name}"\n{(_SOURCE_DIR / name).read_text(encoding="utf-8")}' for name in names)
