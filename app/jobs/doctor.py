"""Says what is wrong, from a log, from an install, or from both. Changes nothing."""

import io
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import BinaryIO

from app.catalog.index import curated_rules
from app.changes.completeness import damaged_own_parts
from app.changes.outside_updates import describe_updates
from app.changes.state_folder import POINTS
from app.comfy.comfyui import ComfyUI
from app.comfy.flags import as_words, can_use_card, known_flags, user_folder
from app.core.errors import SageUpError
from app.core.events import Monitor, Progress, Stage
from app.core.i18n import _
from app.core.machine import Gpu, Layout, Machine
from app.core.report import Check
from app.detect.files import is_dir, is_file, names_in
from app.doctor.causes import CauseKind, Finding, causes, finding, root_first
from app.doctor.changes import Change, changes_since
from app.doctor.clues import Clues
from app.doctor.culprits import blamed_change, ranked
from app.doctor.fitting import fitted_finding
from app.doctor.folder import examine, survey
from app.doctor.good_job import read_good_job
from app.doctor.log_findings import Reading, read_log
from app.doctor.logs.lines import Line, read_lines
from app.doctor.logs.phrases import plain
from app.doctor.suspects import Sureness, Suspect, suspects
from app.doctor.symptoms import Symptom, shows_nan
from app.doctor.unknown import UnknownError
from app.jobs.account import Account, account_of
from app.jobs.inspect import load_machine
from app.jobs.timeline_advice import slowness_of_last_job
from app.jobs.undo import history
from app.packing import KERNELS, SAGE_SHIM
from sageup_protocol.good_job import FAILED_JOB_LOG, setup_stamp, stamp_in
from sageup_protocol.node_status import DAMAGED, JOB_FAILED, NO_KERNELS, NOTHING, WORKING, NodeStatus
from sageup_protocol.versions import text_of

KERNELS_MISSING = "sageup-kernels-missing"
"""The cause that says the same as the statuses `NO_KERNELS` and `DAMAGED`."""
_CAUSES_OF: dict[Symptom | None, re.Pattern[str]] = {
    Symptom.BLACK: re.compile("black-|nan"),
    Symptom.SLOW: re.compile("^slow-|torch-cpu-build|out-of-memory"),
}
_PACKAGES_OF = {
    "sage-not-installed": ("sageattention", SAGE_SHIM),
    "triton-not-installed": ("triton-windows", "triton"),
}
LogSource = Path | bytes | BinaryIO


class Verdict(StrEnum):
    FAULT = "fault"
    UNKNOWN = "unknown"
    """There is an error of no known cause, or no evidence either way."""
    HEALTHY = "healthy"


@dataclass(frozen=True)
class Diagnosis:
    causes: tuple[Finding, ...]
    """The root cause first, then other faults, consequences and harmless notices."""
    unknown: tuple[UnknownError, ...]
    machine: Machine
    """The install, or what the log tells of one."""
    log: str | None = None
    """The file that was read."""
    tests: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    doubt: str | None = None
    """Why ComfyUI cannot be called healthy, even apart from its errors."""
    unknown_leads: bool = False
    """Whether it was an unknown error that stopped the user, though there are known faults too."""
    changes: tuple[Change, ...] = ()
    """What differs from the last good job, the likeliest culprit first. Empty unless there is trouble or doubt."""
    user_names: tuple[str, ...] = ()
    """Those that the log gives away, to be kept out of a report."""
    only_files: bool = False
    """Whether no log was there to read."""
    node_status: NodeStatus | None = None
    """Whether our node is at work. None for a log alone."""
    symptom: Symptom | None = None
    clues: Clues = field(default_factory=Clues, repr=False)

    @property
    def _symptom_meaning(self) -> str | None:
        if self.symptom is Symptom.BLACK and shows_nan(self.clues.run):
            return _("The job made invalid numbers (NaN), which come out black. The node that saves is not the cause.")
        return None

    @property
    def suspects(self) -> list[Suspect]:
        """Empty where a known cause explains the symptom."""
        symptom = self.symptom or (Symptom.CRASH if self.unknown else None)
        if symptom is None or self.leads_with_cause:
            return []
        error = None if self.clues.words_lead else next(iter(self.unknown), None)
        return suspects(symptom, self.clues, error, self.changes)

    @property
    def node_status_to_mention(self) -> NodeStatus | None:
        """The status, if SageUp was installed here and something keeps it from its work."""
        return None if self.node_status in (WORKING, NOTHING, JOB_FAILED) else self.node_status

    @property
    def problems(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.causes if each.kind is not CauseKind.HARMLESS)

    @property
    def verdict(self) -> Verdict:
        if any(each.kind.is_fault for each in self.causes):
            return Verdict.FAULT
        return Verdict.UNKNOWN if self.problems or self.unknown or self.doubt or self.symptom else Verdict.HEALTHY

    @property
    def leads_with_cause(self) -> bool:
        """A package that does not fit is worth mending, but is hardly why a job is black or slow."""
        if pattern := _CAUSES_OF.get(self.symptom):
            return any(pattern.search(each.id) for each in self.problems[:1] if each.kind.is_fault)
        is_aside = (self.unknown and self.unknown_leads) or (self.clues.words_lead and not self._has_faulty_files)
        return self.verdict is Verdict.FAULT and not is_aside

    @property
    def _has_faulty_files(self) -> bool:
        return any(each.kind.is_fault and each.line is None for each in self.causes[:1])

    @property
    def headline(self) -> str:
        if self.leads_with_cause:
            return self.problems[0].title
        if self.clues.words_lead and self.symptom is Symptom.CRASH:
            return self.symptom.headline if self.clues.may_have_ended else _("Something does not work in ComfyUI")
        if self.unknown and self.symptom not in _CAUSES_OF:
            return self.unknown[0].title
        if self.symptom and (self.symptom in _CAUSES_OF or not self.problems):
            return self.symptom.headline
        if self.problems:
            return _("There is an error that SageUp does not know")
        if (node_status := self.node_status_to_mention) and node_status.headline != WORKING.headline:
            return _(node_status.headline)
        if self.doubt and self.only_files and not self.changes:
            return _("No problem was found in the files")
        if self.doubt:
            return _("SageUp cannot tell whether all is well")
        return _("Only harmless notices") if self.causes else _("No problem was found")

    @property
    def next_step(self) -> str | None:
        """The advice of the leading cause or the likeliest suspect, or what to paste where there is no sign."""
        if self.leads_with_cause:
            return self.problems[0].advice
        if likeliest := next(iter(self.suspects), None):
            little = _(
                "There is too little to go by. Let SageUp find the cause, or give it the whole log. Or try this:"
            )
            caveat = little if likeliest.sureness is Sureness.GUESS else None
            return " ".join(filter(None, (self._symptom_meaning, caveat, likeliest.step)))
        if self.problems or self.unknown or not self.doubt:
            return None
        advice = _(
            "If something fails, make it happen again. Then copy all the text of ComfyUI's black window, "
            "from its first line to its last, and give that to the doctor."
        )
        return f"{self.doubt} {advice}"


def diagnose_log(source: LogSource, monitor: Monitor) -> Diagnosis:
    return _with_fitting_advice(_of_reading(_read(source, monitor, is_given=True), source))


def with_symptom(diagnosis: Diagnosis, symptom: Symptom | None) -> Diagnosis:
    """The user knows best what went wrong."""
    if symptom is None:
        return diagnosis
    found = [each for each in diagnosis.causes if symptom is Symptom.SLOW or not each.id.startswith("slow-")]
    if pattern := _CAUSES_OF.get(symptom):
        found.sort(key=lambda each: not (each.kind.is_fault and pattern.search(each.id)))
    return replace(diagnosis, symptom=symptom, causes=tuple(found))


def diagnose_folder(
    folder: Path | Layout,
    monitor: Monitor,
    *,
    log: LogSource | None = None,
    machine_file: Path | None = None,
    symptom: Symptom | None = None,
) -> Diagnosis:
    """Checks an install. Without `log` it reads ComfyUI's own, or else tries a start if something has changed."""
    monitor.emit(Stage(_("Checking your ComfyUI")))
    machine = load_machine(folder, machine_file)
    found = survey(machine, curated_rules())
    seen = list(examine(found, monitor))
    account = account_of(machine)
    if (node_status := account.node_status) == NO_KERNELS:
        seen.append(finding(KERNELS_MISSING, f"{KERNELS}: {_('none found')}"))
    elif node_status == DAMAGED:
        seen.append(finding(KERNELS_MISSING, ", ".join(sorted(damaged_own_parts(machine, found.layout)))))
    good_job = read_good_job(found.layout)
    changes = changes_since(good_job, machine, with_driver=machine_file is None) if good_job else []
    reading, is_log_given = None, log is not None
    if log is not None:
        reading = _read(log, monitor, machine.gpu, is_given=True)
    elif log := (account.life.console if account.life.crash else _own_log(found.layout)):
        with suppress(SageUpError):
            reading = _read(log, monitor, machine.gpu)
        monitor.check_cancelled()
    if reading is None and changes and not any(each.kind.is_fault and causes()[each.id].basic for each in seen):
        reading = _failed_start(machine, monitor)
    diagnosis = _of_reading(reading, log) if reading else _of_files(machine, is_proved=bool(good_job and not changes))

    if not any(each.kind.is_fault for each in seen):
        diagnosis = replace(diagnosis, causes=tuple(_as_installed_here(diagnosis.causes, machine)))
    changes = ranked(changes, reading, machine) if reading else changes
    blamed = list(blamed_change(changes))
    # A fault in the files may well be what is behind an error in Sage, but hardly behind one elsewhere.
    may_be_ours = any(each.involves_sage is not False for each in diagnosis.unknown[:1])
    is_explained = bool(blamed) or (may_be_ours and not diagnosis.problems)
    diagnosis = replace(
        diagnosis,
        causes=root_first(blamed, diagnosis.causes, seen),
        machine=machine,
        node_status=node_status,
        clues=replace(
            diagnosis.clues,
            run="\n".join([diagnosis.clues.run, *_switched_on(found.layout, account)]),
            known_flags=known_flags(found.layout),
        ),
        unknown_leads=diagnosis.unknown_leads and not is_explained,
        notes=(*diagnosis.notes, *describe_updates(machine, history(found.layout)), *found.doubts),
    )
    has_crashed = account.life.crash and not (is_log_given or diagnosis.symptom)
    diagnosis = with_symptom(diagnosis, symptom or (Symptom.CRASH if has_crashed else diagnosis.symptom))
    if symptom is Symptom.SLOW or not (diagnosis.symptom or diagnosis.unknown or is_log_given):
        diagnosis = _with_recorded_slowness(diagnosis, found.layout)
    diagnosis = _with_fitting_advice(diagnosis)
    return diagnosis if diagnosis.verdict is Verdict.HEALTHY else replace(diagnosis, changes=tuple(changes))


def _with_fitting_advice(diagnosis: Diagnosis) -> Diagnosis:
    return replace(diagnosis, causes=tuple(fitted_finding(each, diagnosis.clues) for each in diagnosis.causes))


def _with_recorded_slowness(diagnosis: Diagnosis, layout: Layout) -> Diagnosis:
    slow, notes = slowness_of_last_job(layout, is_felt=diagnosis.symptom is Symptom.SLOW)
    if not (slow or notes):
        return diagnosis
    found = root_first(diagnosis.causes, slow)
    return with_symptom(replace(diagnosis, causes=found, notes=(*notes, *diagnosis.notes)), Symptom.SLOW)


def _switched_on(layout: Layout, account: Account) -> list[str]:
    """As the lines by which a log would show it."""
    flags = plain(" ".join(as_words(ComfyUI.of(layout).launch.flags)))
    job, status = account.last_job, account.node_status
    had_a_hand = status == JOB_FAILED and job and (job.served or any(not use.obstacle for use in job.levers))
    return [flags, *(["[sageup] attention calls"] if status == WORKING or had_a_hand else [])]


def _as_installed_here(findings: Sequence[Finding], machine: Machine) -> list[Finding]:
    """A log may miss a package that this ComfyUI has."""
    here = {cause for cause, names in _PACKAGES_OF.items() if not machine.packages.keys().isdisjoint(names)}
    return [finding("installed-here", each.evidence, each.line) if each.id in here else each for each in findings]


def _of_reading(reading: Reading, source: LogSource | None) -> Diagnosis:
    diagnosis = Diagnosis(
        reading.causes,
        reading.unknown,
        reading.machine,
        str(source) if isinstance(source, Path) else None,
        notes=reading.notes,
        doubt=reading.doubt,
        unknown_leads=reading.unknown_leads,
        user_names=reading.user_names,
        clues=reading.clues,
    )
    return with_symptom(diagnosis, reading.symptom)


def _of_files(machine: Machine, *, is_proved: bool) -> Diagnosis:
    doubt = None if is_proved else _("SageUp has not seen a job succeed with this ComfyUI as it is now.")
    return Diagnosis((), (), machine, doubt=doubt, only_files=True)


def _failed_start(machine: Machine, monitor: Monitor) -> Reading | None:
    """Starts ComfyUI once, without other people's nodes. A start that fails leaves no log of its own."""
    from app.verify.startup import check_startup

    assert machine.layout is not None
    monitor.emit(Stage(_("Trying whether ComfyUI starts")))
    with suppress(SageUpError):  # its Python cannot be run here
        startup = check_startup(machine.layout, monitor, on_gpu=can_use_card(machine.gpu is not None, machine.packages))
        if startup and startup.output:
            return _read(startup.output.encode(errors="replace"), monitor, machine.gpu)
    monitor.check_cancelled()
    return None


def with_compile_test(diagnosis: Diagnosis, monitor: Monitor) -> Diagnosis:
    """Tries torch.compile and an fp8 cast on the card, and reads what they print as it would a log."""
    from app.verify.probe import run_probe

    layout = diagnosis.machine.layout
    assert layout is not None
    monitor.emit(Stage(_("Testing on your graphics card")))
    probed = run_probe(layout, "compile", monitor)
    if not probed.fault and not probed.fingerprint.get("gpu"):
        note = _("PyTorch found no NVIDIA graphics card, so compiling was not tested.")
        return replace(diagnosis, notes=tuple(dict.fromkeys((*diagnosis.notes, note))))
    good = {"compile": _("Compile nodes work on this PC."), "fp8": _("Models in fp8 e4m3 can be compiled too.")}
    bad = {
        "compile": _("Compile nodes do not work on this PC."),
        "fp8": _("Models in fp8 e4m3 cannot be compiled on this PC."),
    }
    tests = []
    for record in probed.checks:
        sentences = good if record["passed"] else bad
        tests.append(Check(record["name"], record["passed"], detail=sentences[record["name"]]))
    if probed.fault:
        tests.append(
            Check("probe", False, detail=_("PyTorch could not be tested. {reason}").format(reason=probed.fault))
        )
    if all(test.passed for test in tests):
        return replace(diagnosis, tests=tuple(tests))
    reading = _read(probed.finished.output.encode(), monitor, diagnosis.machine.gpu)
    return replace(
        diagnosis,
        causes=root_first((replace(each, line=None) for each in reading.causes), diagnosis.causes),
        unknown=tuple(dict.fromkeys((*reading.unknown, *diagnosis.unknown))),
        tests=tuple(tests),
        doubt=next(test.detail for test in tests if not test.passed),
        only_files=False,
    )


def _read(source: LogSource, monitor: Monitor, card: Gpu | None = None, *, is_given: bool = False) -> Reading:
    def blocks(stream: BinaryIO, size: int | None) -> Iterator[list[Line]]:
        for block in read_lines(stream):
            monitor.check_cancelled()
            if size and size > 2**22:
                monitor.emit(Progress(_("Reading the log"), min(stream.tell(), size), size, "bytes"))
            yield block

    read = partial(read_log, rules=curated_rules(), card=card, is_given=is_given)
    if not isinstance(source, Path):
        return read(blocks(io.BytesIO(source) if isinstance(source, bytes) else source, None))
    try:
        with source.open("rb") as file:
            return read(blocks(file, os.fstat(file.fileno()).st_size))
    except OSError as error:
        what = _("{path} could not be read: {reason}.").format(path=source, reason=error.strerror)
        raise SageUpError(what, _("Choose a log file, or ComfyUI's folder.")) from error


def _own_log(layout: Layout) -> Path | None:
    """The newest log of ComfyUI-Manager, Comfy Desktop or our node, unless the packages have changed since."""
    launch = ComfyUI.of(layout).launch
    user = user_folder(layout, launch.flags, launch.folder)
    folders = [user, layout.comfy_dir, layout.root / "logs"]
    if layout.kind == "desktop" and (roaming := os.environ.get("APPDATA")):
        folders.append(Path(roaming, "ComfyUI", "logs"))
    logs = [
        folder / name
        for folder in folders
        for name in names_in(folder)
        if name.lower().startswith("comfyui") and name.endswith(".log") and ".prev" not in name
    ]
    failed = layout.state_dir / FAILED_JOB_LOG
    stamp = stamp_in(text_of(failed))
    logs += [failed] if is_file(failed) and stamp is None else []  # of an earlier release's node
    with suppress(OSError):
        changes = (layout.site_packages, layout.root / POINTS)
        changed = max((path.stat().st_mtime for path in changes if is_dir(path)), default=0)
        newest = max(logs, key=lambda path: path.stat().st_mtime, default=None)
        if newest and changed <= newest.stat().st_mtime and (stamp is None or _is_later(newest, failed)):
            return newest
    return failed if stamp == setup_stamp(layout.site_packages, layout.state_dir) else None


def _is_later(log: Path, other: Path) -> bool:
    """A time in the future is from before the clock was put back."""
    return other.stat().st_mtime <= log.stat().st_mtime <= time.time()
