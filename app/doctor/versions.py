"""The causes that follow from version numbers alone, by the resolver's rules."""

from collections.abc import Iterator
from dataclasses import replace

from app.core.machine import Machine
from app.resolver.builds import Torch, major_minor, version_or_none
from app.resolver.rules import SAGE, TRITON
from app.resolver.target import TURING, Target

ORDINARY_CARD = (8, 6)
"""A card that no rule makes an exception for. It stands in where none is known."""


def version_faults(machine: Machine, target: Target) -> Iterator[tuple[str, str]]:
    """Each cause, with the package that shows it."""
    packages, torch = machine.packages, target.torch
    if target.python.on_windows and TRITON in packages and "triton" in packages:
        yield "triton-duplicate", TRITON
    if torch is None or torch.kind == "other" or (machine.gpu and machine.gpu.vendor in ("amd", "intel")):
        return
    if torch.kind == "cpu":
        yield "torch-cpu-build", "torch"
    elif target.card and not target.torch_may_drive_card:
        yield "torch-gpu-arch-mismatch", "torch"
    elif target.missing_driver:
        yield "driver-too-old", "torch"
    yield from (("torch-family-mismatch", name) for name in _strangers(machine, target, torch))
    if target.card and target.card < TURING:
        return
    judged = target if target.card else replace(target, card=ORDINARY_CARD)
    yield from _triton_faults(machine, judged)
    if judged.torch_drives_card:
        yield from _compiled_faults(machine, judged, torch)


def _strangers(machine: Machine, target: Target, torch: Torch) -> Iterator[str]:
    """Unequal numbers prove nothing, as one torchaudio serves several torch versions. Only the known sets do."""
    sets = [
        each for each in target.index.rules.torch_releases if major_minor(each.torch) == torch.minor and each.vetted
    ]
    fitting = {
        "torchvision": {major_minor(each.vision) for each in sets},
        "torchaudio": {major_minor(each.audio) for each in sets},
    }
    for name, minors in fitting.items():
        version = machine.packages.get(name, "")
        build = Torch.parse(version) if "+" in version else None
        other_cuda = build and build.cuda and torch.cuda and build.cuda[0] != torch.cuda[0]
        if other_cuda or (
            version and minors and major_minor(version) not in minors and not torch.version.is_prerelease
        ):
            yield name


def _triton_faults(machine: Machine, target: Target) -> Iterator[tuple[str, str]]:
    name = TRITON if TRITON in machine.packages else "triton"
    version = machine.packages.get(name)
    if not (version and target.python.on_windows and target.triton_minor and target.fault_of(TRITON, version)):
        return
    card = target.index.rules.card(target.card)
    if not card.oldest_triton <= major_minor(version) <= card.newest_triton:
        yield "triton-gpu-mismatch", name
    elif major_minor(version) != target.triton_minor:
        yield "triton-torch-mismatch", name


def _compiled_faults(machine: Machine, target: Target, torch: Torch) -> Iterator[tuple[str, str]]:
    for name, package in target.index.rules.packages.items():
        version = version_or_none(machine.packages.get(name))
        if version is None or name == TRITON:
            continue
        build = package.build_of(version)
        if name == SAGE and version.major < 2:
            yield from [("sage-too-old", name)] * bool(target.fault_of(name, str(version)))
        elif build.torch and not build.serves(torch):
            yield "sage-torch-abi-mismatch" if name == SAGE else "extension-torch-mismatch", name
