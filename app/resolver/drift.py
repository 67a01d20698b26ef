"""What is installed but no longer fits, as after an update that moved torch."""

from collections.abc import Iterator
from dataclasses import dataclass

from app.core.i18n import _
from app.core.machine import Machine
from app.resolver.builds import Torch, version_or_none
from app.resolver.index import Index
from app.resolver.rules import SAGE, TRITON, Rules
from app.resolver.target import Target


@dataclass(frozen=True)
class Drift:
    name: str
    """A package's name, or "headers", "node" or "driver"."""
    text: str


def find_drift(machine: Machine, rules: Rules) -> Iterator[Drift]:
    target = Target.of(machine, Index(rules))
    if target.card is None:
        return
    if not target.torch_may_drive_card:
        yield Drift("torch", _("PyTorch cannot use your graphics card."))
    elif target.missing_driver:
        text = _("PyTorch needs graphics driver {driver} or newer.")
        yield Drift("driver", text.format(driver=target.missing_driver))
    for name in ("torchvision", "torchaudio"):
        if _other_build(target.torch, machine.packages.get(name)):
            yield Drift(name, _("{name} comes from another set than PyTorch.").format(name=name))
    for name, package in rules.packages.items():
        version = version_or_none(machine.packages.get(name))
        judged = version and (name in (TRITON, SAGE) or (package.extra and package.build_of(version).torch))
        if judged and (fault := target.fault_of(name, machine.packages[name])):
            yield Drift(name, _("{name} may not work, because {fault}.").format(name=package.label, fault=fault))
    if target.python.on_windows:
        yield from _triton_drift(machine)


def _other_build(torch: Torch | None, companion: str | None) -> bool:
    other = Torch.parse(companion) if companion and "+" in companion else None
    return bool(torch and other and (torch.kind, (torch.cuda or (0,))[0]) != (other.kind, (other.cuda or (0,))[0]))


def _triton_drift(machine: Machine) -> Iterator[Drift]:
    if TRITON not in machine.packages:
        if SAGE in machine.packages and "triton" not in machine.packages:
            yield Drift(TRITON, _("SageAttention is installed, but Triton, which it needs, is not."))
        return
    if "triton" in machine.packages:
        yield Drift("triton", _("Two Tritons are installed, and they damage each other."))
    if not machine.has_headers:
        yield Drift("headers", _("Python's helper files, which Triton needs, are missing."))
