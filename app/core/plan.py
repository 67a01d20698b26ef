"""What one click will change. The plan that is shown is the plan that runs."""

from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    """Speaks of upstream Triton and SageAttention alone."""

    INSTALL = "install"
    ALREADY_FINE = "already-fine"
    NEEDS_TORCH_CHANGE = "needs-torch-change"
    NEEDS_DRIVER_UPDATE = "needs-driver-update"
    UNSUPPORTED = "unsupported"


class Part(StrEnum):
    """A group of steps that is chosen, proved and taken out as one."""

    TORCH = "torch"
    TRITON = "triton"
    HEADERS = "headers"
    SAGE = "sage"
    KERNELS = "kernels"
    NODE = "node"
    EXTRAS = "extras"


class Action(StrEnum):
    INSTALL_WHEEL = "install-wheel"
    REMOVE_PACKAGE = "remove-package"
    ADD_HEADERS = "add-headers"
    INSTALL_NODE = "install-node"


class Origin(StrEnum):
    URL = "url"
    PYPI = "pypi"
    """Looked up by file name in the user's package index."""
    BUNDLED = "bundled"
    """Packed from `app.kernels_bundle`."""
    LOCAL = "local"


@dataclass(frozen=True)
class Artifact:
    """A file that a step needs."""

    filename: str
    origin: Origin
    location: str | None = None
    """The URL or the local path."""
    sha256: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class Step:
    action: Action
    part: Part
    name: str
    version: str | None
    summary: str
    """What happens, in words that a non-technical person knows."""
    reason: str
    size: int | None
    """Bytes to fetch; None where the publisher's figure is not known."""
    artifact: Artifact | None = None
    replaces: str | None = None
    """The version that is there now."""


@dataclass(frozen=True)
class Plan:
    outcome: Outcome
    headline: str
    triton: str | None
    """The triton-windows version in place after the plan."""
    own_kernels: bool
    steps: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()
