"""The maintainer's job: checks the curated index, and refreshes it from the publishers."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from app.catalog.index import curated_rules, read_wheels
from app.catalog.publishers import Publishers
from app.core import store
from app.core.errors import SageUpError
from app.core.i18n import _
from app.resolver.builds import Torch, dotted
from app.resolver.index import Index, Listings
from app.resolver.rules import SAGE, TRITON
from app.resolver.target import Target
from app.resolver.wheels import PublishedWheel, Python

_PYTHONS = [Python((3, minor), "win_amd64") for minor in range(10, 15)]
_COMMON_CARD = (8, 9)


@dataclass(frozen=True)
class Curation:
    wheels: int
    problems: tuple[str, ...]
    added: tuple[str, ...] = ()
    completed: tuple[str, ...] = ()
    """Rows that gained a hash or a size."""


def curate(path: Path, publishers: Publishers | None = None) -> Curation:
    """Checks the wheel list at `path`.

    With `publishers`, also rewrites `path`. New rows are marked as not vetted, and no hash is ever overwritten.
    """
    before = _read(path)
    names = Counter(wheel.filename for wheel in before)
    problems = [_("{file} is listed twice.").format(file=name) for name, count in names.items() if count > 1]
    index = Index(curated_rules(), before)
    if publishers is None or problems:
        return Curation(len(before), (*problems, *_gaps(index)))
    listed = {wheel.filename: wheel for wheel in _listed(publishers, index) if wheel.tags[2].startswith("win")}
    for wheel in before:
        theirs = listed.get(wheel.filename)
        if theirs and wheel.sha256 and theirs.sha256 not in (None, wheel.sha256):
            problems.append(_("The publisher states another hash for {file}.").format(file=wheel.filename))
    index = index.extended(Listings(tuple(listed.values())))
    rows = ",\n".join(json.dumps(wheel.to_row()) for wheel in sorted(index.wheels, key=lambda wheel: wheel.filename))
    path.write_text(f'{{"format": {store.INDEX.version}, "wheels": [\n{rows}\n]}}\n', "utf-8", newline="\n")
    changed = [wheel.filename for wheel in set(index.wheels) - set(before)]
    return Curation(
        len(index.wheels),
        (*problems, *_gaps(index)),
        tuple(sorted(name for name in changed if name not in names)),
        tuple(sorted(name for name in changed if name in names)),
    )


def _read(path: Path) -> tuple[PublishedWheel, ...]:
    try:
        return read_wheels(path)
    except (OSError, store.Damaged) as error:
        raise SageUpError(_("The index {path} cannot be read: {error}.").format(path=path, error=error)) from error


def _listed(publishers: Publishers, index: Index) -> Iterator[PublishedWheel]:
    for name, package in index.rules.packages.items():
        yield from publishers.wheels_of(name, package)
    releases = index.rules.torch_releases
    for cuda in sorted({cuda for release in releases for cuda in release.cuda}):
        for name, field in (("torch", "torch"), ("torchvision", "vision"), ("torchaudio", "audio")):
            wanted = {getattr(release, field) for release in releases if cuda in release.cuda}
            wheels = publishers.torch_wheels(name, cuda)
            yield from (replace(wheel, requires_python=None) for wheel in wheels if wheel.version.public in wanted)


def _gaps(index: Index) -> Iterator[str]:
    """Describes each torch set on offer that leads to no Triton or no SageAttention."""
    for release in index.rules.torch_releases:
        pythons = [python for python in _PYTHONS if SpecifierSet(release.python).contains(dotted(python.minor))]
        for python, cuda in ((python, cuda) for python in pythons for cuda in release.cuda):
            target = Target(index, python, Torch(Version(release.torch), "cuda", cuda), _COMMON_CARD)
            for name in (TRITON, SAGE):
                if not target.wheels(name):
                    gap = _("No {name} fits torch {torch} with CUDA {cuda} on Python {python}.")
                    yield gap.format(name=name, torch=release.torch, cuda=dotted(cuda), python=dotted(python.minor))
