"""The decisions that are made once for each kind of call, and what they rest on."""

import logging
from collections.abc import Callable
from pathlib import Path

import torch

from .. import backends
from ..fingerprint import fingerprint
from .crashes import Marker, crashed_backends
from .guard import error_limit
from .kinds import Kind
from .profile import BASELINE, Policy, Profile, Unusable, read_profile

PROFILE_FILE = "profile.json"
_FIRST_CHECKS, _FIRST_CHECKS_OF_SUSPECT = 3, 12
_CHECK_EVERY, _CHECK_SUSPECT_EVERY = 997, 97  # primes, so that the checks wander through a model's blocks
_CHECKS_OF_VALUES = ("values", "channels", "outliers", "peaked")

log = logging.getLogger("sageup")


class Route:
    """Where one kind of call goes. With no `attend`, that is ComfyUI's own attention, for `reason`."""

    __slots__ = (
        "attend",
        "backend",
        "checks_left",
        "every",
        "kind",
        "limit",
        "marker",
        "reason",
        "suspect",
        "unchecked",
    )

    def __init__(self, reason: str, kind: Kind | None = None) -> None:
        self.backend, self.reason, self.kind = BASELINE, reason, kind
        self.attend: Callable[..., torch.Tensor] | None = None
        self.marker = _NO_MARKER
        self.limit = 0.0
        self.suspect = False
        """Whether the backend failed a check on unusual values."""
        self.checks_left = _FIRST_CHECKS
        self.every = _CHECK_EVERY
        self.unchecked = 0
        """How many calls may pass before the next check."""


class Evidence:
    """The profile, and all that has gone wrong since it was made."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._content: bytes | None = None
        self._stamp: float | None = None
        self._profiles: dict[torch.device, Profile | str] = {}
        self._loaded: dict[str, backends.Attend | None] = {}
        self._markers: dict[str, Marker] = {}
        self._dropped: dict[tuple[object, ...], str] = {}
        self._crashed: frozenset[str] = frozenset()

    def refresh(self) -> bool:
        """Whether there is a new profile. It gives every backend another chance."""
        for marker in self._markers.values():
            marker.touch()
        if self._folder is None:
            return False
        path = self._folder / PROFILE_FILE
        try:
            stamp = path.stat().st_mtime
            content = self._content if stamp == self._stamp else path.read_bytes()
        except OSError:
            stamp, content = None, None
        if stamp == self._stamp:
            return False
        self._stamp, self._content = stamp, content
        self._profiles, self._loaded, self._dropped = {}, {}, {}
        self._crashed = crashed_backends(self._folder, stamp) if stamp else frozenset()
        for name in sorted(self._crashed):
            log.warning(
                "[SageUp] ComfyUI once died while %s was running, so it is not used. "
                "Run the test in SageUp to give it another chance.",
                name,
            )
        return True

    def profile(self, device: torch.device) -> Profile | str:
        """Or the reason why there is none to trust."""
        if device not in self._profiles:
            on_card = device.type == "cuda" and torch.version.cuda is not None
            try:
                now = fingerprint(device.index) if on_card else fingerprint() | {"gpu": None, "driver": None}
                self._profiles[device] = read_profile(self._content, now)
            except Unusable as error:
                self._profiles[device] = error.args[0] if on_card else "no-gpu"
        return self._profiles[device]

    def route(self, kind: Kind | str, device: torch.device, policy: Policy) -> Route:
        profile = self.profile(device)
        if isinstance(profile, str):
            return Route(profile)
        if isinstance(kind, str):
            return Route(kind)
        names, otherwise = profile.ranking(kind, policy)
        setback = ""
        for name in names:
            fault = "crashed" if name in self._crashed else self._dropped.get((name, kind.family))
            attend = None if fault else self._load(name)
            if attend is None:
                setback = setback or fault or "raised"
                continue
            route = Route(setback, kind)
            route.backend, route.attend, route.marker = name, attend, self._markers[name]
            route.limit = error_limit(name, policy.quality)
            route.suspect = any(check.endswith(_CHECKS_OF_VALUES) for check in profile.failed_checks[name])
            if route.suspect:
                route.checks_left, route.every = _FIRST_CHECKS_OF_SUSPECT, _CHECK_SUSPECT_EVERY
            return route
        return Route(setback or otherwise)

    def drop(self, route: Route, reason: str, description: str) -> None:
        assert route.kind is not None
        self._dropped[route.backend, route.kind.family] = reason
        log.warning(
            "[SageUp] %s %s. It is no longer used for calls like this (%s), and the call was redone without it.",
            *(route.backend, description, route.kind),
        )

    def expect_to_be_ended(self) -> None:
        for marker in list(self._markers.values()):
            marker.disown()

    def close(self) -> None:
        for marker in self._markers.values():
            marker.close()

    def _load(self, name: str) -> backends.Attend | None:
        if name not in self._loaded:
            if name not in self._markers:
                self._markers[name] = Marker(self._folder, name)
            try:
                self._loaded[name] = backends.load(name)
            except Exception as error:
                self._loaded[name] = None
                log.warning("[SageUp] %s could not be loaded, so it is not used: %s", name, first_line(error))
        return self._loaded[name]


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:300]


_NO_MARKER = Marker(None, BASELINE)
