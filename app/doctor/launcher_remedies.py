"""The steps of a repair that add a corrected copy of a launcher."""

from collections.abc import Collection, Iterator, Sequence

from app.comfy.flags import SAGE_FLAG
from app.comfy.launchers import Launcher, new_launcher, plain_attention_path, repaired_path
from app.comfy.managers import manager_of
from app.core.i18n import _
from app.core.machine import Machine
from app.core.plan import Action, FileChange, Part, Step
from app.doctor.folder import Survey
from app.resolver.rules import TRITON


def file_step(name: str, summary: str, reason: str, files: Sequence[FileChange]) -> Step:
    return Step(Action.CHANGE_FILES, Part.EXTRAS, name, None, summary, reason, 0, files=tuple(files))


def launcher_steps(found: Survey, finished: Machine, causes: Collection[str]) -> Iterator[Step]:
    """Yields a step for each faulty launcher that can be copied safely.

    `finished` is the machine as the rest of the repair leaves it.
    """
    if manager_of(found.layout):  # only that program knows the models folder and the options
        return
    launchers = found.launchers or (new_launcher(found.layout),)
    main = found.main_launcher or launchers[0]
    for launcher in launchers:
        if not launcher.starts:
            continue
        flags = launcher.unmet_flags(finished.packages, found.layout)
        asks_for_sage = SAGE_FLAG in launcher.flags and SAGE_FLAG not in flags
        if asks_for_sage and "gpu-unsupported" in causes:
            flags.append(SAGE_FLAG)
        settings = _settings_to_clear(found, launcher, finished, causes)
        # For black pictures there is no sure cure but to do without, so both ways of starting are on offer.
        if asks_for_sage and "black-output" in causes and not flags:
            yield from _copy_without_sage(found, launcher, settings)
        is_faulty = flags or launcher.mistakes or (settings and launcher is main)
        if is_faulty and launcher.can_be_corrected(found.layout, flags):
            yield _corrected_copy(launcher, flags, settings)


def _settings_to_clear(found: Survey, launcher: Launcher, finished: Machine, causes: Collection[str]) -> list[str]:
    settings = list(found.misleading_settings(launcher)) if TRITON in finished.packages or found.has_triton else []
    if "cc-env-broken" in causes and not settings and found.settings.get("CC") and "CC" not in launcher.settings:
        return ["CC"]  # it names a program, but the log shows that it fails
    return settings


def _copy_without_sage(found: Survey, launcher: Launcher, settings: list[str]) -> Iterator[Step]:
    path = plain_attention_path(launcher.path)
    if not path.exists() and launcher.can_be_corrected(found.layout, [SAGE_FLAG]):
        summary = _("Add {file}, a start file without Sage").format(file=path.name)
        copy = FileChange(str(path), launcher.corrected([SAGE_FLAG], settings))
        yield file_step(path.name, summary, _("Use it for models that give black pictures."), [copy])


def _corrected_copy(launcher: Launcher, flags: list[str], settings: list[str]) -> Step:
    path = repaired_path(launcher.path)
    changes = [f"{each.written} → {each.meant}" for each in launcher.mistakes if each.meant not in ("", *flags)]
    if dropped := [*(each.written for each in launcher.mistakes if not each.meant), *flags, *settings]:
        changes.append(_("It leaves out: {names}.").format(names=", ".join(dropped)))
    summary = _("Replace {file} with a corrected one") if path.exists() else _("Add {file}, a corrected start file")
    reason = " ".join(changes).encode("utf-8", "replace").decode()  # a launcher may hold stray bytes
    copy = FileChange(str(path), launcher.corrected(flags, settings))
    return file_step(path.name, summary.format(file=path.name), reason, [copy])
