"""Which of the changes since the last good job is behind an error, and which packages should go back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from app.core.machine import Machine
from app.core.names import canonical_name
from app.doctor.causes import Finding, causes, finding
from app.doctor.changes import Change, ChangeKind
from app.doctor.log_findings import Reading
from app.doctor.requirements import Distribution, read_distribution, requirements_of
from app.resolver.builds import version_or_none


def ranked(changes: Sequence[Change], reading: Reading, machine: Machine) -> list[Change]:
    """The changes, the likeliest culprit first, with `put_back` set on the packages that should go back.

    What the error's message or frames name comes first, and then what those packages depend on.
    """
    layout = machine.layout
    assert layout is not None
    installed = {each.name: read_distribution(layout, each.name) for each in changes if each.kind is ChangeKind.PACKAGE}
    suspects = [canonical_name(name) for name in reading.suspects]
    if any(each.id == "numpy-abi-mismatch" for each in reading.causes):
        suspects.insert(0, "numpy")
    needed = {name for suspect in suspects for name in read_distribution(layout, suspect).needs} if changes else set()

    def closeness(change: Change) -> int:
        names = installed[change.name].modules if change.name in installed else {canonical_name(change.name)}
        unnamed = len(suspects) + (change.name not in needed)
        return next((place for place, suspect in enumerate(suspects) if suspect in names), unnamed)

    ordered = sorted(changes, key=lambda each: (closeness(each), each.before is None))
    may_be_an_update = reading.unknown_leads or any(causes()[each.id].from_update for each in reading.causes)
    if not (ordered and may_be_an_update) or any(each.kind is ChangeKind.PYTHON for each in changes):
        return ordered
    # An updated ComfyUI may need the newer package, and going back would then only trade one fault for another.
    asked = requirements_of(layout) if any(each.kind is ChangeKind.COMFYUI for each in changes) else {}
    possible = {each.name: each for each in changes if each.name in installed and not _refuses(asked, each)}
    possible = {name: each for name, each in possible.items() if each.before}
    likeliest = closeness(ordered[0])
    if likeliest > len(suspects) and (reading.has_started or len(possible) < len(changes)):
        return ordered  # nothing links a package to it, and it may have another reason
    chosen = _with_companions(
        {name for name in possible if closeness(possible[name]) == likeliest}, possible, installed
    )
    return [replace(each, put_back=each.name in installed and each.name in chosen) for each in ordered]


def blamed_change(changes: Sequence[Change]) -> Iterator[Finding]:
    if blamed := [each.sentence for each in changes if each.put_back]:
        yield finding("package-changed", " ".join(blamed))


def _with_companions(
    names: set[str], possible: Mapping[str, Change], installed: Mapping[str, Distribution]
) -> set[str]:
    """Adds the changed packages that these need, and those that could not do with their earlier versions."""
    while more := {
        other
        for other in possible.keys() - names
        for name in names
        if other in installed[name].needs or _refuses(installed[other].needs, possible[name])
    }:
        names = names | more
    return names


def _refuses(needs: Mapping[str, Requirement], change: Change) -> bool:
    """Whether these requirements rule out the earlier version."""
    need, parsed = needs.get(change.name), version_or_none(change.before)
    return bool(need and parsed and not need.specifier.contains(parsed, prereleases=True))
