"""The compile-time choices of a kernel, and which of them suit which card."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...jit.spec import PRELUDE, WARPGROUPS, Spec, Type, digest, shared_memory_limit

FAMILIES = ("mma", "wgmma")
WGMMA_HEAD_DIMS = (64, 128)
TUNED_HEAD_DIMS = (64, 128)
SPARSE_HEAD_DIMS = (64, 128)
LARGEST_HEAD_DIM = 256
BLOCK_KEYS = 64

_MOST_TILINGS = 4  # each costs seconds of compiling during the install
_CUDA = Path(__file__).with_name("cuda")
_SHARED_NAMES = ("common.cuh", "rotate.cuh", "survey.cu", "pack.cu", "work.cuh", "softmax.cuh", "rows.cuh")
_SHARED_SOURCES = (*PRELUDE, *(_CUDA / name for name in _SHARED_NAMES))
_SPARSE_STEPS = ("group", "label", "sort", "summarise", "sample", "rank", "choose")
_SPARSE_SOURCES = (_CUDA / "sparse/columns.cuh", *(_CUDA / f"sparse/{step}.cu" for step in _SPARSE_STEPS))
_DENSE_ENTRIES = ("survey", "pack", "attend")
_SPARSE_ENTRIES = (
    *("survey", "find_moments", "place_anchors", "label_trial_rows", "move_anchors", "label_rows", "sort_rows"),
    *("pack_sorted", "sample_blocks", "pack_summaries", "pack_columns", "rank_blocks", "judge_cuts", "list_tiles"),
    "attend",
)


@dataclass(frozen=True)
class Tiling:
    """How the work is cut up. A race on the user's card picks among these."""

    family: str
    keys: int
    warps: int
    blocks: int = 1
    """Blocks that are to fit one multiprocessor, which caps the registers."""
    stages: int = 2
    early_values: bool = False
    """Keeps the tensor cores busy for more of the softmax. Meant for cards on which they are the slowest unit."""

    @property
    def rows(self) -> int:
        return self.warps * 16

    @property
    def threads(self) -> int:
        producer_warps = 4 if self.family == "wgmma" else 0
        return (self.warps + producer_warps) * 32

    def tile_bytes(self, head_dim: int) -> int:
        """The size of `Tile` in common.cuh."""
        return self.keys // BLOCK_KEYS * block_bytes(head_dim)

    def shared_bytes(self, head_dim: int) -> int:
        """The size of the family's `Shared`."""
        tiles = self.stages * self.tile_bytes(head_dim)
        if self.family == "wgmma":
            return tiles + self.rows * head_dim + 128  # the queries, and the barriers
        row_states, half_the_queries = self.warps * 1024, self.rows * -(-head_dim // 64) * 32
        return tiles + (row_states if head_dim > 64 else 0) + (half_the_queries if head_dim > 96 else 0)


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
    sparse: bool = False

    def spec(self) -> Spec:
        tiling = self.tiling
        defines = {
            "HEAD_DIM": self.head_dim,
            "ELEMENT": self.element,
            "ALIGNED": self.aligned,
            "ROW_MASK": self.row_mask,
            "CAUSAL": self.causal,
            "SPARSE": self.sparse,
            "WGMMA": tiling.family == "wgmma",
            "KEYS": tiling.keys,
            "WARPS": tiling.warps,
            "BLOCKS": tiling.blocks,
            "STAGES": tiling.stages,
            "EARLY_VALUES": tiling.early_values,
        }
        sizes = {"Tile": tiling.tile_bytes(self.head_dim), "Shared": tiling.shared_bytes(self.head_dim)}
        sizes |= {"Survey": survey_bytes(self.head_dim), **(self.sparse_record_bytes() if self.sparse else {})}
        return Spec(
            sources=(*_sources(tiling.family), *(_SPARSE_SOURCES if self.sparse else ())),
            defines=tuple(defines.items()),
            entries=_SPARSE_ENTRIES if self.sparse else _DENSE_ENTRIES,
            shared_bytes=(("attend", sizes["Shared"]),),
            struct_bytes=tuple(sizes.items()),
            this_arch_only=tiling.family == "wgmma",
        )

    def sparse_record_bytes(self) -> dict[str, int]:
        """The sizes of the structs that a sparse call keeps in its workspace. The compiler checks them."""
        dim, element_bytes = self.head_dim, 4 if self.element == Type.FLOAT else 2
        columns = 8 * dim + 64
        return {
            "Findings": 8,
            "Columns": columns,
            "Grouping": 4 * dim * dim + 64 * columns + 2048 + 128 + 256,
            "Summary": dim * (2 * element_bytes + 4) + 16,
            "Samples": 192,
            "Curve": 260,
        }


def block_bytes(head_dim: int) -> int:
    """The size of `Block` in common.cuh."""
    return 640 + BLOCK_KEYS * (padded_dim(head_dim) + head_dim)


def survey_bytes(head_dim: int) -> int:
    """The size of `Survey` in common.cuh."""
    return 9 * 4 * padded_dim(head_dim) + 32


def padded_dim(head_dim: int) -> int:
    return -(-head_dim // 32) * 32


def tilings(family: str, arch: int, head_dim: int) -> tuple[Tiling, ...]:
    """The tilings worth timing on this card. The first is used until they have been timed."""
    return _fitting_tilings(family, arch, head_dim)[: _MOST_TILINGS if head_dim in TUNED_HEAD_DIMS else 1]


@cache
def race_name(family: str, head_dim: int) -> str:
    return f"attention {family} {head_dim} {digest(_sources(family))}"


def _sources(family: str) -> tuple[Path, ...]:
    return (*_SHARED_SOURCES, *[WARPGROUPS] * (family == "wgmma"), _CUDA / f"{family}.cu")


def sparse_tiling(family: str, arch: int, head_dim: int) -> Tiling:
    """The first of those with the fewest rows: all rows of a thread block get the keys that any of them needs."""
    return min(_fitting_tilings(family, arch, head_dim), key=lambda tiling: tiling.rows)


def _fitting_tilings(family: str, arch: int, head_dim: int) -> tuple[Tiling, ...]:
    if family == "wgmma":
        return (Tiling("wgmma", keys=128, warps=12, stages=4),)
    choices = (
        Tiling("mma", keys, warps, blocks, stages, early)
        for stages in (2, 1)
        for keys in ((128, 64) if head_dim <= 128 else (64,))
        # Two small blocks drift apart and so overlap better, but each holds its own copy of K and V.
        for warps, blocks in ((4, 2), (8, 1))
        for early in (False, True)
    )
    limit = shared_memory_limit(arch)
    return tuple(tiling for tiling in choices if tiling.blocks * (tiling.shared_bytes(head_dim) + 512) <= limit)
