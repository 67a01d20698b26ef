"""All that one compiled module depends on, apart from the card."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path

import torch

OLDEST_ARCH = 75
WGMMA_ARCH = 90
PRELUDE = tuple(Path(__file__).with_name("cuda") / name for name in ("ptx.cuh", "basics.cuh"))
"""The sources that every module begins with."""
WARPGROUPS = Path(__file__).with_name("cuda") / "warpgroups.cuh"
"""Follows them in a module that uses Hopper's own matrix instructions."""


class Type(IntEnum):
    """As `Type` in ptx.cuh."""

    NONE = 0
    BOOL = 1
    HALF = 2
    BFLOAT = 3
    FLOAT = 4


FLOAT_TYPES = {torch.float16: Type.HALF, torch.bfloat16: Type.BFLOAT, torch.float32: Type.FLOAT}


@dataclass(frozen=True)
class Spec:
    sources: tuple[Path, ...]
    """Joined in this order, since NVRTC is given no include path."""
    defines: tuple[tuple[str, int], ...]
    entries: tuple[str, ...]
    shared_bytes: tuple[tuple[str, int], ...] = ()
    """The dynamic shared memory of each entry that has some."""
    struct_bytes: tuple[tuple[str, int], ...] = ()
    """The sizes that Python takes structs to have. The compiler checks them."""
    this_arch_only: bool = False
    """Uses instructions that later cards lack."""

    def source(self) -> str:
        return (
            "".join(f"#define {name} {int(value)}\n" for name, value in self.defines)
            + "".join(map(_text, self.sources))
            + "".join(f"static_assert(sizeof({name}) == {size});\n" for name, size in self.struct_bytes)
        )


def digest(sources: Iterable[Path]) -> str:
    return hashlib.sha256("".join(map(_text, sources)).encode()).hexdigest()[:16]


def shared_memory_limit(arch: int) -> int:
    """Bytes for one block. A card that we do not know is taken for an RTX."""
    return {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}.get(arch, 99) * 1024


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


@cache
def _text(path: Path) -> str:
    return f'#line 1 "{path.name}"\n{path.read_text(encoding="utf-8")}'
