"""Reads the publishers' listings into wheels. Whatever is not understood is skipped."""

import contextlib
import re
from collections.abc import Iterator
from email.parser import HeaderParser
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from app.core.index_page import listed_files
from app.core.plan import Artifact, Origin
from app.resolver.builds import MajorMinor, major_minor
from app.resolver.wheels import PublishedWheel


def release_assets(releases: object) -> Iterator[Artifact]:
    """Lists the files on one page of GitHub's releases, leaving out drafts and pre-releases."""
    for release in _objects(releases):
        if release.get("draft") or release.get("prerelease"):
            continue
        for asset in _objects(release.get("assets")):
            name, url, size = asset.get("name"), asset.get("browser_download_url"), asset.get("size")
            if isinstance(name, str) and isinstance(url, str):
                known_size = size if type(size) is int and size > 0 else None
                yield Artifact(name, Origin.URL, url, _sha256(asset.get("digest")), known_size)


def release_wheels(releases: object) -> Iterator[PublishedWheel]:
    for asset in release_assets(releases):
        if wheel := PublishedWheel.parse(asset.filename, url=asset.location, sha256=asset.sha256, size=asset.size):
            yield wheel


def page_wheels(html: str, address: str) -> Iterator[PublishedWheel]:
    """Lists the wheels on a project's page in a package index, leaving out what was yanked."""
    for file in listed_files(html, address):
        try:
            requires_python = str(SpecifierSet(file.requires_python)) or None
        except InvalidSpecifier:
            continue
        wheel = PublishedWheel.parse(file.filename, url=file.url, sha256=file.sha256, requires_python=requires_python)
        if wheel and not file.yanked:
            yield wheel


def requirement_on(name: str, metadata: str) -> SpecifierSet | None:
    """What a wheel's METADATA asks of one package, on any platform."""
    for line in HeaderParser().parsestr(metadata).get_all("Requires-Dist", []):
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line.strip())
            if requirement.name.lower() == name and "extra" not in str(requirement.marker):
                return requirement.specifier
    return None


def triton_of(metadata: str) -> MajorMinor | None:
    """The Triton minor that a Linux torch's METADATA asks for. Windows torch names none, and goes with the same one."""
    pins = (each.version for each in requirement_on("triton", metadata) or () if each.operator in ("==", "~=", ">="))
    return next(map(major_minor, pins), None)


def _objects(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _sha256(text: object) -> str | None:
    match = re.fullmatch("sha256:([0-9a-fA-F]{64})", text) if isinstance(text, str) else None
    return match[1].lower() if match else None
