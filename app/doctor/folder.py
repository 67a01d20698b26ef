"""What is wrong with an install, from its files alone."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from app.comfy.comfyui import ComfyUI
from app.comfy.flags import SAGE_FLAG
from app.comfy.launchers import Launcher, settings_of
from app.core.events import Monitor
from app.core.frozen import users_environment
from app.core.i18n import _
from app.core.machine import Layout, Machine
from app.core.names import parse_metadata_name
from app.detect.files import names_in, read_text
from app.doctor import surroundings
from app.doctor.causes import CauseKind, Finding, finding
from app.doctor.nodes import lacking_names
from app.doctor.requirements import requirements_of
from app.doctor.surroundings import OldRuntime
from app.resolver.builds import dotted, major_minor, version_or_none
from app.resolver.fit import Mismatch, card_is_unsupported, find_mismatches
from app.resolver.index import Index
from app.resolver.rules import SAGE, TRITON, Rules
from app.resolver.target import Target

_COMPILED_PARTS = ("comfy-kitchen", "comfy-aimdo")


@dataclass(frozen=True)
class Survey:
    """All that was read, for the findings and for their repair."""

    machine: Machine
    layout: Layout
    target: Target
    launchers: tuple[Launcher, ...]
    settings: Mapping[str, str]
    runtimes: tuple[OldRuntime, ...]
    leftovers: tuple[Path, ...]
    other_python: Mapping[str, str]
    """Packages whose compiled code is for another Python, with that Python's version."""

    @property
    def has_triton(self) -> bool:
        return not self.machine.packages.keys().isdisjoint({TRITON, "triton"})

    def misleading_settings(self, launcher: Launcher | None) -> dict[str, str]:
        needs = self.target.index.rules.card(self.target.card).cuda
        settings = settings_of(launcher, self.settings)
        return surroundings.misleading_settings(settings, needs) if self.target.python.on_windows else {}

    @property
    def main_launcher(self) -> Launcher | None:
        """The launcher that the owner uses, or else the likeliest."""
        script = ComfyUI.of(self.layout).launch.script
        return min(self.launchers, key=lambda launcher: launcher.path != script, default=None)

    @property
    def doubts(self) -> tuple[str, ...]:
        """What could not be worked out about how this ComfyUI starts, in sentences."""
        of_launchers = [launcher.doubt for launcher in self.launchers if launcher.doubt]
        return tuple(dict.fromkeys((*ComfyUI.of(self.layout).launch.doubts, *of_launchers)))

    @property
    def caches(self) -> dict[Path, list[Path]]:
        return surroundings.cached_helpers(settings_of(self.main_launcher, self.settings))


def survey(machine: Machine, rules: Rules) -> Survey:
    assert machine.layout is not None
    layout = ComfyUI.of(machine.layout)
    names = names_in(layout.site_packages)
    return Survey(
        machine,
        layout,
        Target.of(machine, Index(rules)),
        layout.launchers,
        users_environment(),
        tuple(surroundings.old_runtimes(layout)),
        tuple(layout.site_packages / name for name in names if name.startswith("~")),
        dict(_built_for_another_python(machine, layout, names)),
    )


def unmet_flags(launcher: Launcher, machine: Machine, layout: Layout) -> list[str]:
    return launcher.unmet_flags(machine.packages, layout)


def examine(found: Survey, monitor: Monitor) -> Iterator[Finding]:
    yield from _comfyuis_packages(found)
    yield from _packages(found)
    yield from _launchers(found)
    yield from _surroundings(found)
    too_old = major_minor(found.machine.packages.get(SAGE, "2")) < (2, 0)
    for lacking in lacking_names(found.layout, monitor):
        evidence = _("{file}, line {line}, uses {name}, which the installed SageAttention lacks.").format(
            **vars(lacking)
        )
        yield finding("sage-too-old" if too_old else "node-sage-incompatible", evidence, node=lacking.node)
    if found.has_triton and surroundings.long_paths_are_off():
        note = finding("path-too-long", _("Long paths are switched off in Windows. Only compile nodes need them."))
        yield replace(note, kind=CauseKind.HARMLESS)


def _comfyuis_packages(found: Survey) -> Iterator[Finding]:
    packages = found.machine.packages
    for name, requirement in requirements_of(found.layout).items():
        present = version_or_none(packages.get(name))
        is_behind = present is None or any(
            (needed := version_or_none(each.version)) and each.operator in ("==", ">=") and present < needed
            for each in requirement.specifier
        )
        if name in _COMPILED_PARTS and is_behind:
            evidence = _("ComfyUI asks for {wanted}, and has {present}.")
            yield finding("comfy-package-outdated", evidence.format(wanted=requirement, present=present or _("none")))
    triton = packages.get(TRITON) or packages.get("triton", "0")
    for clash in found.target.index.rules.triton_clashes:
        if clash.bites(packages.get(clash.package), triton):
            yield finding("addon-triton-mismatch", f"{clash.package} {packages[clash.package]}, Triton {triton}")


def _packages(found: Survey) -> Iterator[Finding]:
    for mismatch in find_mismatches(found.machine, found.target.index.rules):
        yield finding(mismatch.cause, _evidence_of(mismatch, found))
    for name, python in found.other_python.items():
        evidence = _("{name} was built for Python {built}, and ComfyUI has Python {present}.")
        yield finding("wrong-python", evidence.format(name=name, built=python, present=found.machine.python))


def _evidence_of(mismatch: Mismatch, found: Survey) -> str:
    machine = found.machine
    if mismatch.cause == "python-headers-missing":
        evidence = _("{folder} has no include and libs folders for Python {version}.")
        return evidence.format(folder=found.layout.prefix, version=machine.python)
    if mismatch.package not in machine.packages or mismatch.cause.endswith("-build-faulty"):
        return mismatch.text
    names = dict.fromkeys((mismatch.package, TRITON if mismatch.cause == "triton-duplicate" else "torch"))
    facts = [f"{name} {machine.packages[name]}" for name in names if name in machine.packages]
    if machine.gpu:
        facts.append(machine.gpu.name)
    if mismatch.cause == "driver-too-old":
        facts.append(_("NVIDIA driver {version}").format(version=machine.driver))
    return ", ".join(facts)


def _launchers(found: Survey) -> Iterator[Finding]:
    for launcher in found.launchers:
        name = launcher.path.name
        for mistake in launcher.mistakes:
            evidence = _("{file} has the option {flag}, which this ComfyUI does not know.")
            written = mistake.written.encode("utf-8", "replace").decode()
            yield finding("launch-flag-typo", evidence.format(file=name, flag=written))
        for flag in unmet_flags(launcher, found.machine, found.layout):
            cause = "gpu-unsupported" if card_is_unsupported(found.machine, found.target) else "sage-not-installed"
            evidence = _("{file} has the option {flag}, and what that needs is not installed.").format(
                file=name, flag=flag
            )
            yield finding(cause if flag == SAGE_FLAG else "launch-flag-typo", evidence)


def _surroundings(found: Survey) -> Iterator[Finding]:
    for runtime in found.runtimes:
        evidence = _("{file} is version {version}, and {needed} or newer is needed.").format(
            file=runtime.path, version=dotted(runtime.version), needed=dotted(surroundings.GOOD_RUNTIME)
        )
        seen = finding("vcredist-outdated", evidence)
        if all(each.replacement for each in found.runtimes):
            seen = replace(seen, advice=_("Repair replaces the old copies with Windows' own."), link=None)
        yield seen
    if found.leftovers:
        evidence = _("An install that stopped halfway left these folders: {names}")
        yield finding("files-locked", evidence.format(names=", ".join(path.name for path in found.leftovers)))
    if not found.has_triton:
        return
    if settings := found.misleading_settings(found.main_launcher):
        yield finding("cc-env-broken", ", ".join(f"{name}={value}" for name, value in settings.items()))
    for helper in (helper for helpers in found.caches.values() for helper in helpers):
        if surroundings.is_stale(helper, found.machine.python):
            yield finding("triton-cache-stale", _("{file} was not built for this Python.").format(file=helper))
            return


def _built_for_another_python(machine: Machine, layout: Layout, names: list[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        if (package := parse_metadata_name(name)) and package.name in (TRITON, SAGE):
            tag = re.search(r"Tag: cp3(\d+)-cp3", read_text(layout.site_packages / name / "WHEEL"))
            if tag and (3, int(tag[1])) != major_minor(machine.python):
                yield package.name, f"3.{tag[1]}"
