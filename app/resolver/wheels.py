"""One wheel that can be fetched, and whether a Python can take it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from app.core.names import canonical_name
from app.core.plan import Artifact, Origin
from app.resolver.builds import MajorMinor, dotted, version_or_none

_FILENAME = re.compile(r"([\w.]+)-([\w.+!]+)(?:-\d\w*)?-([\w.]+)-([\w.]+)-([\w.]+)\.whl", re.ASCII)


@dataclass(frozen=True)
class Python:
    minor: MajorMinor
    platform: str
    free_threaded: bool = False

    @property
    def tag(self) -> str:
        return f"cp{self.minor[0]}{self.minor[1]}"

    @property
    def abi(self) -> str:
        return self.tag + "t" * self.free_threaded

    @property
    def on_windows(self) -> bool:
        return self.platform.startswith("win")


@dataclass(frozen=True)
class PublishedWheel:
    name: str
    version: Version
    tags: tuple[str, str, str]
    filename: str
    url: str | None = None
    """None for a wheel on PyPI, which is looked up by name."""
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    vetted: bool = True

    @classmethod
    def parse(cls, filename: str, **details: Any) -> "PublishedWheel | None":
        match = _FILENAME.fullmatch(filename)
        if not match or not (version := version_or_none(match[2])):
            return None
        name = canonical_name(match[1])
        return cls(name, version, (match[3], match[4], match[5]), filename, **details)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "PublishedWheel":
        """Raises ValueError or TypeError for a damaged row."""
        wheel = cls.parse(**row)
        if not (wheel and isinstance(wheel.size, int | None) and isinstance(wheel.url, str | None)):
            raise ValueError(f"not a wheel: {row}")
        if wheel.sha256 is not None and not re.fullmatch("[0-9a-f]{64}", wheel.sha256):
            raise ValueError(f"not a sha256: {row}")
        SpecifierSet(wheel.requires_python or "")
        return wheel

    def to_row(self) -> dict[str, Any]:
        details = {"url": self.url, "sha256": self.sha256, "size": self.size, "requires_python": self.requires_python}
        row = {"filename": self.filename} | {key: value for key, value in details.items() if value}
        return row if self.vetted else row | {"vetted": False}

    @property
    def artifact(self) -> Artifact:
        return Artifact(self.filename, Origin.URL if self.url else Origin.PYPI, self.url, self.sha256, self.size)

    def runs_on(self, python: Python) -> bool:
        interpreters, abis, platforms = (tag.split(".") for tag in self.tags)
        # packaging.tags would describe the Python that runs this app, not the user's.
        return (
            any(_platform_fits(platform, python.platform) for platform in platforms)
            and any(_python_fits(interpreter, abi, python) for interpreter in interpreters for abi in abis)
            and SpecifierSet(self.requires_python or "").contains(f"{dotted(python.minor)}.99")
        )


def _platform_fits(tag: str, platform: str) -> bool:
    if tag in ("any", platform):
        return True
    return platform.startswith("linux_") and tag.startswith("manylinux") and tag.endswith(platform[len("linux") :])


def _python_fits(interpreter: str, abi: str, python: Python) -> bool:
    if not (match := re.fullmatch(r"(cp|py)3(\d{0,2})", interpreter)):
        return False
    new_enough = int(match[2] or 0) <= python.minor[1]
    if abi == "abi3":
        return new_enough and not python.free_threaded
    if match[1] == "py":
        return new_enough and abi == "none"
    return interpreter == python.tag and abi in (python.abi, "none")
