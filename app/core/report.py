"""What the test on the user's GPU found. Every figure in it was measured there."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from app.core.plan import Part


class Verdict(StrEnum):
    PASSED = "passed"
    LIMITED = "limited"
    """Right on plain data, and kept away from the calls that it gets wrong."""
    FAILED = "failed"
    UNAVAILABLE = "unavailable"
    """Cannot run here, through no fault of the install."""


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    error: float | None = None
    """Relative to the float32 reference; None if there was no finite result."""
    detail: str = ""


@dataclass(frozen=True)
class BackendResult:
    name: str
    label: str
    verdict: Verdict
    detail: str = ""
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class Race:
    """One attention call of a real model."""

    model: str
    shape: tuple[int, int, int, int, int]
    """Batch, heads, queries, keys and head dim."""
    before_ms: float
    """PyTorch's attention, as ComfyUI calls it."""
    after_ms: float
    winner: str
    times_ms: Mapping[str, float]

    @property
    def speedup(self) -> float:
        return self.before_ms / self.after_ms


@dataclass(frozen=True)
class Report:
    gpu: str | None
    """None if torch found no CUDA device, in which case there are no races."""
    torch: str | None
    backends: tuple[BackendResult, ...] = ()
    triton: Check | None = None
    """None if Triton is not installed, or there is no GPU to run it on."""
    races: tuple[Race, ...] = ()
    comfy_starts: Check | None = None
    failed_parts: frozenset[Part] = frozenset()
    """Installed parts that proved wrong, or that stop ComfyUI from starting."""
    notes: tuple[str, ...] = ()
