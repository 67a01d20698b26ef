"""The curated rules of resources/index/rules.toml, as typed values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from app.core import store
from app.core.plan import Artifact, Origin
from app.resolver.builds import Build, MajorMinor, major_minor, version_or_none

TRITON = "triton-windows"
SAGE = "sageattention"


@dataclass(frozen=True)
class CardNeeds:
    """What one generation of cards asks for."""

    cuda: MajorMinor = (0, 0)
    oldest_triton: MajorMinor = (0, 0)
    newest_triton: MajorMinor = (99, 0)


@dataclass(frozen=True)
class Package:
    """What the rules say of one package that SageUp can install."""

    label: str
    extra: bool = False
    cards: frozenset[MajorMinor] = frozenset()
    pypi: bool = False
    github: tuple[str, ...] = ()
    """The publisher's repository, then its former names."""
    only_these_publishers: bool = False
    built_for: Mapping[str, str] = field(default_factory=dict)
    unnamed_cuda: MajorMinor | None = None
    needs: tuple[str, ...] = ()

    def build_of(self, version: Version) -> Build:
        build = Build.parse(version.local or self.built_for.get(str(version), ""))
        return build if build.cuda or not self.unnamed_cuda else replace(build, cuda=self.unnamed_cuda)

    def published(self, url: str | None) -> bool:
        """Whether the package's own publisher hosts this address."""
        return url is None or any(f"/{repository}/releases/".lower() in url.lower() for repository in self.github)


@dataclass(frozen=True)
class Withdrawal:
    """Versions of a package that have a known fault."""

    package: str
    versions: str
    reason: str
    cards: frozenset[MajorMinor] = frozenset()
    cuda_below: MajorMinor | None = None
    mended_in: int = 0
    """The revision that cures a milder fault. Such a build stays on offer and installed, and the plan tells of it."""

    def covers(self, name: str, version: Version) -> bool:
        return name == self.package and re.fullmatch(self.versions, str(version)) is not None

    def bites(self, card: MajorMinor | None, build: Build) -> bool:
        """Whether the fault shows on this card."""
        return (not self.cards or card in self.cards) and (
            not self.cuda_below or (build.cuda or (0, 0)) < self.cuda_below
        )


@dataclass(frozen=True)
class TorchFloor:
    """Versions of one of ComfyUI's own packages that do not load under an older torch."""

    package: str
    versions: str
    torch: MajorMinor

    def covers(self, installed: str | None) -> bool:
        return _is_among(installed, self.versions)


@dataclass(frozen=True)
class TritonClash:
    """Versions of an add-on that stop loading once such a Triton is there, and the file that mends it."""

    package: str
    versions: str
    triton: str
    mended: Artifact

    @property
    def mended_version(self) -> str:
        return self.mended.filename.split("-")[1]

    def bites(self, installed: str | None, triton: str | None) -> bool:
        return _is_among(installed, self.versions) and _is_among(triton, self.triton)


def _is_among(installed: str | None, versions: str) -> bool:
    version = version_or_none(installed)
    return version is not None and SpecifierSet(versions).contains(version, prereleases=True)


@dataclass(frozen=True)
class TorchRelease:
    """A torch, torchvision and torchaudio that were released together."""

    torch: str
    vision: str
    audio: str
    cuda: tuple[MajorMinor, ...]
    python: str
    vetted: bool = True


@dataclass(frozen=True)
class Rules:
    triton_for_torch: Mapping[MajorMinor, MajorMinor]
    cards: Mapping[MajorMinor, CardNeeds]
    drops_old_cards: MajorMinor
    preferred_cuda: tuple[MajorMinor, ...]
    driver_floors: Mapping[int, Mapping[str, str]]
    paired_drivers: Mapping[MajorMinor, str]
    torch_index: str
    torch_size: int
    any_python: tuple[str, ...]
    torch_needs: tuple[str, ...]
    torch_releases: tuple[TorchRelease, ...]
    packages: Mapping[str, Package]
    withdrawn: tuple[Withdrawal, ...]
    headers: Mapping[str, Artifact]
    comfyui_github: str
    portables: Mapping[str, Artifact]
    unpacker: Artifact
    torch_floors: tuple[TorchFloor, ...] = ()
    triton_clashes: tuple[TritonClash, ...] = ()

    def card(self, capability: MajorMinor | None) -> CardNeeds:
        """A card newer than all that are listed asks for as much as the newest."""
        newest = max(self.cards)
        return self.cards.get(min(capability or (0, 0), newest), CardNeeds())

    def label(self, name: str) -> str:
        return self.packages[name].label if name in self.packages else name

    def driver_floor(self, cuda: MajorMinor, *, windows: bool) -> str | None:
        return self.driver_floors.get(min(cuda[0], max(self.driver_floors)), {}).get("windows" if windows else "linux")


def parse_rules(data: Mapping[str, Any]) -> Rules:
    store.INDEX.check(data)
    torch, comfyui = data["torch"], data["comfyui"]
    return Rules(
        triton_for_torch={major_minor(key): major_minor(value) for key, value in data["triton_for_torch"].items()},
        cards={major_minor(key): CardNeeds(**_typed(card)) for key, card in data["cards"].items()},
        drops_old_cards=major_minor(data["cuda"]["drops_old_cards"]),
        preferred_cuda=tuple(map(major_minor, data["cuda"]["preferred"])),
        driver_floors={int(major): floors for major, floors in data["driver"]["floor"].items()},
        paired_drivers={major_minor(key): driver for key, driver in data["driver"]["paired"].items()},
        torch_index=torch["index"],
        torch_size=torch["usual_size"],
        any_python=tuple(torch["any_python"]),
        torch_needs=tuple(torch["needs"]),
        torch_releases=tuple(
            TorchRelease(**row | {"cuda": tuple(map(major_minor, row["cuda"]))}) for row in torch["releases"]
        ),
        packages={name: Package(**_typed(package)) for name, package in data["packages"].items()},
        withdrawn=tuple(Withdrawal(**_typed(row)) for row in data["withdrawn"]),
        headers={minor: _artifact(row) for minor, row in data["headers"].items()},
        comfyui_github=comfyui["github"],
        portables={name: _artifact(row) for name, row in comfyui["portables"].items()},
        unpacker=_artifact(comfyui["unpacker"]),
        torch_floors=tuple(
            TorchFloor(row["package"], row["versions"], major_minor(row["torch"]))
            for row in data.get("torch_floors", ())
        ),
        triton_clashes=tuple(
            TritonClash(**row | {"mended": Artifact(origin=Origin.PYPI, **row["mended"])})
            for row in data.get("triton_clashes", ())
        ),
    )


def _typed(table: Mapping[str, Any]) -> dict[str, Any]:
    def convert(key: str, value: Any) -> Any:
        if key == "cards":
            return frozenset(map(major_minor, value))
        if "cuda" in key or "triton" in key:
            return major_minor(value)
        return tuple(value) if isinstance(value, list) else value

    return {key: convert(key, value) for key, value in table.items()}


def _artifact(row: Mapping[str, Any]) -> Artifact:
    return Artifact(row["url"].rpartition("/")[2], Origin.URL, row["url"], row.get("sha256"), row.get("size"))
