"""All that the resolver knows: the curated rules and wheels, and what the publishers' listings add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from app.core import store
from app.resolver.builds import MajorMinor, dotted, major_minor
from app.resolver.rules import Rules, TorchRelease
from app.resolver.wheels import PublishedWheel, Python


@dataclass(frozen=True)
class Listings:
    """What was read from the publishers."""

    wheels: tuple[PublishedWheel, ...] = ()
    triton_for_torch: Mapping[MajorMinor, MajorMinor] = field(default_factory=dict)
    torch_releases: tuple[TorchRelease, ...] = ()
    uploaded_again: frozenset[str] = frozenset()
    """Files whose download had another checksum than the curated one. For these, the publisher's word counts."""

    def __or__(self, newer: "Listings") -> "Listings":
        wheels = {wheel.filename: wheel for wheel in self.wheels + newer.wheels}
        pairs = {**self.triton_for_torch, **newer.triton_for_torch}
        releases = tuple(dict.fromkeys(self.torch_releases + newer.torch_releases))
        return Listings(tuple(wheels.values()), pairs, releases, self.uploaded_again | newer.uploaded_again)

    def to_plain(self) -> dict[str, Any]:
        return {
            "format": store.INDEX.version,
            "wheels": [wheel.to_row() for wheel in self.wheels],
            "triton_for_torch": {dotted(torch): dotted(triton) for torch, triton in self.triton_for_torch.items()},
            "torch_releases": [
                [each.torch, each.vision, each.audio, dotted(cuda), each.python]
                for each in self.torch_releases
                for cuda in each.cuda
            ],
            "uploaded_again": sorted(self.uploaded_again),
        }

    @classmethod
    def from_plain(cls, data: Any) -> "Listings":
        """Rebuilds listings from JSON data. Raises ValueError if it is damaged."""
        try:
            store.INDEX.check(data)
            releases = tuple(_release(*row) for row in data["torch_releases"])
            pairs = {major_minor(torch): major_minor(triton) for torch, triton in data["triton_for_torch"].items()}
            wheels = tuple(map(PublishedWheel.from_row, data["wheels"]))
            return cls(wheels, pairs, releases, frozenset(data.get("uploaded_again", ())))
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(error) from error


def _release(torch: str, vision: str, audio: str, cuda: str, python: str) -> TorchRelease:
    torch, vision, audio = (Version(version).public for version in (torch, vision, audio))
    return TorchRelease(torch, vision, audio, (major_minor(cuda),), str(SpecifierSet(python)), vetted=False)


@dataclass(frozen=True)
class Index:
    """The rules, and the wheels to choose from."""

    rules: Rules
    wheels: tuple[PublishedWheel, ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, list[PublishedWheel]]:
        groups: dict[str, list[PublishedWheel]] = {}
        for wheel in self.wheels:
            if not any(rule.covers(wheel.name, wheel.version) and not rule.mended_in for rule in self.rules.withdrawn):
                groups.setdefault(wheel.name, []).append(wheel)
        return groups

    @cached_property
    def _by_python(self) -> dict[tuple[str, Python, bool], list[PublishedWheel]]:
        return {}

    def offered(self, name: str, python: Python, *, any_publisher: bool = True) -> Sequence[PublishedWheel]:
        """The package's wheels for this Python that are not withdrawn."""
        key = name, python, any_publisher
        if key not in self._by_python:
            wheels = (wheel for wheel in self._by_name.get(name, ()) if any_publisher or self._same_publisher(wheel))
            self._by_python[key] = [wheel for wheel in wheels if wheel.runs_on(python)]
        return self._by_python[key]

    def extended(self, listings: Listings) -> "Index":
        """Listings fill gaps and add what is new, marked as not vetted. They overrule only a hash that has failed."""
        wheels = {wheel.filename: wheel for wheel in self.wheels}
        for listed in listings.wheels:
            known = wheels.get(listed.filename)
            if known is None:
                wheels[listed.filename] = replace(listed, vetted=False)
            elif known.sha256 is None and self._same_publisher(known):
                wheels[listed.filename] = replace(listed, vetted=known.vetted, size=listed.size or known.size)
            elif known.sha256 == listed.sha256:
                wheels[listed.filename] = replace(known, size=known.size or listed.size)
            elif listed.sha256 and listed.filename in listings.uploaded_again and self._same_publisher(known):
                wheels[listed.filename] = replace(listed, vetted=False)
        rules = replace(
            self.rules,
            triton_for_torch={**listings.triton_for_torch, **self.rules.triton_for_torch},
            torch_releases=self.rules.torch_releases + listings.torch_releases,
        )
        return Index(rules, tuple(wheels.values()))

    def _same_publisher(self, wheel: PublishedWheel) -> bool:
        package = self.rules.packages.get(wheel.name)
        return package is None or package.published(wheel.url)
