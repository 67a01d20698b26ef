"""The torch, torchvision and torchaudio sets that a PC could move to, and which is the smallest safe change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from urllib.parse import quote

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from app.core.machine import Machine
from app.resolver.builds import MajorMinor, cuda_tag, dotted, major_minor
from app.resolver.rules import TorchRelease
from app.resolver.target import Target
from app.resolver.wheels import PublishedWheel


@dataclass(frozen=True)
class TorchSet:
    wheels: tuple[PublishedWheel, ...]
    """torch comes first."""
    target: Target
    """The PC as it would be."""

    @property
    def torch(self) -> PublishedWheel:
        return self.wheels[0]


def drivable_sets(target: Target) -> list[TorchSet]:
    """Lists every torch set that can drive the card, whatever the driver.

    It does so only for Windows: on Linux, torch brings a dozen CUDA packages and its own Triton, which is pip's work.
    """
    if target.python.platform != "win_amd64" or target.python.free_threaded or target.card is None:
        return []
    sets: dict[Version, TorchSet] = {}
    for release in target.index.rules.torch_releases:
        if SpecifierSet(release.python).contains(dotted(target.python.minor)):
            for cuda in release.cuda:
                wheels = tuple(_wheels(target, release, cuda))
                sets.setdefault(wheels[0].version, TorchSet(wheels, target.with_torch(wheels[0].version)))
    return [each for each in sets.values() if each.target.torch_serves]


def ranked(
    sets: list[TorchSet],
    machine: Machine,
    target: Target,
    *,
    stay_close: bool,
    losses: Callable[[Target], int] = lambda target: 0,
) -> list[TorchSet]:
    """Sorts torch sets, best first. Staying close to the present torch breaks the fewest other packages.

    `losses` counts the add-ons that the user would have to do without.
    """
    preferred, present = target.index.rules.preferred_cuda, target.torch if stay_close else None
    cards = [gpu.compute_capability for gpu in machine.gpus if gpu.vendor == "nvidia" and gpu.compute_capability]
    # With an unknown driver, the safest CUDA major is the one that ran before, or the oldest that Sage supports.
    safe_major = max(present.cuda[0], 12) if present and present.cuda and machine.driver is None else None

    def merit(each: TorchSet) -> tuple[object, ...]:
        cuda = each.target.torch.cuda if each.target.torch else None
        version = Version(each.torch.version.public)
        return (
            each.target.missing_driver is None,
            each.target.suits_upstream,
            sum(replace(each.target, card=card).torch_drives_card for card in cards),
            each.torch.vetted,
            -losses(each.target),
            present is not None and version == present.version,
            present is not None and major_minor(str(version)) == present.minor,
            cuda is not None and cuda[0] == safe_major,
            -preferred.index(cuda) if cuda in preferred else -len(preferred),
            version,
        )

    return sorted(sets, key=merit, reverse=True)


def _wheels(target: Target, release: TorchRelease, cuda: MajorMinor) -> Iterator[PublishedWheel]:
    rules, build = target.index.rules, cuda_tag(cuda)
    for name, public in (("torch", release.torch), ("torchvision", release.vision), ("torchaudio", release.audio)):
        version = Version(f"{public}+{build}")
        known = (wheel for wheel in target.index.offered(name, target.python) if wheel.version == version)
        if wheel := next(known, None):
            yield replace(wheel, vetted=release.vetted)
            continue
        # The torch index names its files by rule.
        shared = any(
            rule.startswith(f"{name}>=") and Version(public) >= Version(rule.partition(">=")[2])
            for rule in rules.any_python
        )
        tags = ("py3", "none", "win_amd64") if shared else (target.python.tag, target.python.abi, "win_amd64")
        filename = f"{name}-{version}-{'-'.join(tags)}.whl"
        url = f"{rules.torch_index}/{build}/{quote(filename)}"
        yield PublishedWheel(name, version, tags, filename, url, vetted=release.vetted)
