"""Reads what `sageup verify` measured, and ranks the backends for a kind of call."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..backends import EXACT
from .kinds import Kind

FORMAT = 1
BASELINE = "pytorch"
"""ComfyUI's own attention."""
QUALITIES = ("exact", "balanced", "fastest")

_CLEAR_WIN = 0.97  # a smaller gain over PyTorch is within the timing's noise
_SHORT, _LONG = 128, 8192
_ACCURACY_CHECKS = frozenset({"peaked", "channel-outliers", "token-outliers"})
_MACHINE = ("torch", "gpu", "driver")
# ComfyUI updates comfy-kitchen often. That says nothing about the other backends.
_DEPENDS_ON = {
    "comfy-kitchen": ("comfy-kitchen", "triton", "triton-windows"),
    "sageattention": ("sageattention", "triton", "triton-windows"),
    "sageup-mma": ("sageup-kernels",),
    "sageup-wgmma": ("sageup-kernels",),
}


class Policy(NamedTuple):
    quality: str = "balanced"
    allowed: frozenset[str] | None = None
    """The backends that may compete; None is all. ComfyUI's own attention is the last resort in any case."""


class Unusable(Exception):
    """Its argument is the reason, as the counts name it."""


@dataclass(frozen=True)
class Profile:
    failed_checks: Mapping[str, frozenset[str]]
    times: Mapping[Kind, Mapping[str, float]]
    outdated: frozenset[str]
    """Backends whose package has changed since."""

    def nearest(self, kind: Kind) -> Kind | None:
        """A win on many keys is no evidence for few, where fixed costs decide."""

        def distance(point: Kind) -> float:
            return (
                2 * abs(math.log2(point.kv_len / kind.kv_len))
                + abs(math.log2(point.q_len / kind.q_len))
                + abs(math.log2(point.batch * point.heads / (kind.batch * kind.heads))) / 4
            )

        alike = (point for point in self.times if point[4:] == kind[4:] and point.kv_len <= 2 * kind.kv_len)
        return min((point for point in alike if BASELINE in self.times[point]), key=distance, default=None)

    def ranking(self, kind: Kind, policy: Policy) -> tuple[list[str], str]:
        """The backends to try before ComfyUI's own, best first, and why it serves the call if there are none."""
        point = self.nearest(kind)
        if point is None:
            return [], "unmeasured"
        times = self.times[point]
        competes = policy.allowed is None or BASELINE in policy.allowed
        limit = _CLEAR_WIN * times[BASELINE] if competes else math.inf
        faster = sorted((name for name in times if name != BASELINE and times[name] < limit), key=times.__getitem__)
        objections = [self._objection(name, kind, policy) for name in faster]
        usable = [name for name, objection in zip(faster, objections, strict=True) if objection is None]
        return usable, next(filter(None, objections), "fastest")

    def _objection(self, name: str, kind: Kind, policy: Policy) -> str | None:
        failed = self.failed_checks[name]
        if policy.allowed is not None and name not in policy.allowed:
            return "restricted"
        if policy.quality == "exact" and name not in EXACT:
            return "exact"
        if name in self.outdated:
            return "stale-profile"
        unproved = (
            (kind.masked and "key-mask" in failed)
            or (kind.kv_len > _LONG and "long" in failed)
            or (min(kind.q_len, kind.kv_len) < _SHORT and any(check.startswith("length-") for check in failed))
            or (policy.quality != "fastest" and failed & _ACCURACY_CHECKS)
        )
        return "failed-check" if unproved else None


def read_profile(content: bytes | None, fingerprint: Mapping[str, str | None]) -> Profile:
    if content is None:
        raise Unusable("no-profile")
    try:
        stored = json.loads(content)
        if stored["format"] != FORMAT or any(stored["fingerprint"][key] != fingerprint[key] for key in _MACHINE):
            raise Unusable("stale-profile")
        changed = {key for key, value in fingerprint.items() if stored["fingerprint"].get(key) != value}
        backends = stored["backends"]
        return Profile(
            {name: frozenset(map(str, backend["failed_checks"])) for name, backend in backends.items()},
            _times(backends),
            frozenset(name for name in backends if changed.intersection(_DEPENDS_ON.get(name, ()))),
        )
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Unusable("no-profile") from error


def _times(backends: Mapping[str, Any]) -> dict[Kind, dict[str, float]]:
    times: dict[Kind, dict[str, float]] = {}
    for name, backend in backends.items():
        for timing in backend["timings"]:
            batch, heads, q_len, kv_len, head_dim = map(int, timing["shape"])
            if not min(batch, heads, q_len, kv_len, timing["ms"]) > 0:
                raise ValueError(timing)
            point = Kind(batch, heads, q_len, kv_len, head_dim, timing["dtype"], timing["masked"])
            times.setdefault(point, {})[name] = float(timing["ms"])
    return times
