"""Says what is wrong, from a log, from an install, or from both. Changes nothing."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from app.catalog.index import curated_rules
from app.changes.outside_updates import describe_updates
from app.changes.state_folder import POINTS
from app.core.errors import SageUpError
from app.core.events import Monitor, Progress, Stage
from app.core.i18n import _
from app.core.machine import Gpu, Layout, Machine
from app.core.report import Check
from app.detect.files import is_dir, names_in
from app.doctor.causes import CauseKind, Finding, root_first
from app.doctor.folder import examine, survey
from app.doctor.log_findings import Reading, UnknownError, read_log
from app.doctor.logs.lines import Line, read_lines
from app.jobs.inspect import load_machine
from app.jobs.undo import history

LogSource = Path | bytes | BinaryIO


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

    @property
    def problems(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.causes if each.kind is not CauseKind.HARMLESS)

    @property
    def headline(self) -> str:
        if self.problems and self.problems[0].kind.is_fault:
            return self.problems[0].title
        if self.unknown or self.problems:
            return _("There is an error that SageUp does not know")
        return _("Only harmless notices") if self.causes else _("No problem was found")


def diagnose_log(source: LogSource, monitor: Monitor) -> Diagnosis:
    reading = _read(source, monitor)
    return Diagnosis(
        reading.causes, reading.unknown, reading.machine, str(source) if isinstance(source, Path) else None
    )


def diagnose_folder(
    folder: Path | Layout, monitor: Monitor, *, log: LogSource | None = None, machine_file: Path | None = None
) -> Diagnosis:
    """Checks an install. Without `log` it reads ComfyUI's own, unless the packages have changed since."""
    monitor.emit(Stage(_("Checking your ComfyUI")))
    machine = load_machine(folder, machine_file)
    found = survey(machine, curated_rules())
    seen = list(examine(found, monitor))
    reading = None
    if log is not None:
        reading = _read(log, monitor, machine.gpu)
    elif log := _own_log(found.layout):
        with suppress(SageUpError):
            reading = _read(log, monitor, machine.gpu)
        monitor.check_cancelled()
    return Diagnosis(
        root_first(reading.causes if reading else (), seen),
        reading.unknown if reading else (),
        machine,
        str(log) if reading and isinstance(log, Path) else None,
        notes=(*describe_updates(machine, history(found.layout)), *found.doubts),
    )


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
    )


def _read(source: LogSource, monitor: Monitor, card: Gpu | None = None) -> Reading:
    def blocks(stream: BinaryIO, size: int | None) -> Iterator[list[Line]]:
        for block in read_lines(stream):
            monitor.check_cancelled()
            if size and size > 2**22:
                monitor.emit(Progress(_("Reading the log"), min(stream.tell(), size), size, "bytes"))
            yield block

    if not isinstance(source, Path):
        return read_log(
            blocks(io.BytesIO(source) if isinstance(source, bytes) else source, None), curated_rules(), card
        )
    try:
        with source.open("rb") as file:
            return read_log(blocks(file, os.fstat(file.fileno()).st_size), curated_rules(), card)
    except OSError as error:
        what = _("{path} could not be read: {reason}.").format(path=source, reason=error.strerror)
        raise SageUpError(what, _("Choose a log file, or ComfyUI's folder.")) from error


def _own_log(layout: Layout) -> Path | None:
    """The newest log of ComfyUI-Manager or Comfy Desktop, unless the packages have changed since it was written."""
    folders = [layout.custom_nodes.parent / "user", layout.comfy_dir, layout.root / "logs"]
    if layout.kind == "desktop" and (roaming := os.environ.get("APPDATA")):
        folders.append(Path(roaming, "ComfyUI", "logs"))
    logs = [
        folder / name
        for folder in folders
        for name in names_in(folder)
        if name.lower().startswith("comfyui") and name.endswith(".log") and ".prev" not in name
    ]
    with suppress(OSError):
        changes = (layout.site_packages, layout.root / POINTS)
        changed = max((path.stat().st_mtime for path in changes if is_dir(path)), default=0)
        newest = max(logs, key=lambda path: path.stat().st_mtime, default=None)
        return newest if newest and newest.stat().st_mtime >= changed else None
    return None
