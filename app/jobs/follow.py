"""What a ComfyUI is doing now, and whether its files have changed. Cheap enough to ask every few seconds."""

import contextlib
import io
from dataclasses import dataclass
from pathlib import Path

from app.changes.state_folder import POINTS
from app.comfy import control
from app.comfy.comfyui import ComfyUI
from app.comfy.control import Activity, Phase, Started
from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.core.machine import Layout
from app.doctor.logs.lines import read_lines

_CONSOLE_LINES, _CONSOLE_WIDTH, _CONSOLE_BYTES = 25, 300, 8000


@dataclass(frozen=True)
class Crash:
    """The unasked end of a ComfyUI that we started."""

    verdict: str
    """The doctor's, on its console."""
    advice: str = ""


@dataclass(frozen=True)
class Life:
    activity: Activity = Activity(Phase.STOPPED)  # noqa: RUF009 (frozen)
    started: Started | None = None
    """Our start of it, until it is stopped or closes in good order."""
    has_run: bool = False
    crash: Crash | None = None

    @property
    def phase(self) -> Phase:
        return self.activity.phase

    def console_tail(self) -> str:
        """Its last lines, without the codes for colours."""
        tail = self.started.console_text(_CONSOLE_BYTES) if self.started else ""
        with contextlib.suppress(SageUpError):  # it has printed something that is not text
            lines = [line for block in read_lines(io.BytesIO(tail.encode())) for _number, line in block]
            return "\n".join(line[:_CONSOLE_WIDTH] for line in lines[-_CONSOLE_LINES:])
        return ""


def follow(layout: Layout, before: Life) -> Life:
    """The next state of a ComfyUI, whoever started it."""
    started = before.started
    activity = control.watch(layout, started)
    if activity.phase is not Phase.STOPPED:
        return Life(activity, started, before.has_run or activity.phase is Phase.RUNNING)
    if started is None or before.crash:
        return Life(activity, started, crash=before.crash)
    crash = _crash_of(started, has_run=before.has_run)
    return Life(activity, started, crash=crash) if crash else Life(activity)


def file_stamps(layout: Layout) -> tuple[int | None, ...]:
    """Changes when a package, a node, a launcher, the history or one of the node's files does."""
    launchers = [each.path for each in layout.launchers] if isinstance(layout, ComfyUI) else []
    folders = (layout.root, layout.site_packages, layout.custom_nodes, layout.node_dir, layout.state_dir)
    return tuple(map(_changed_at, (*folders, layout.root / POINTS, *launchers)))


def _changed_at(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime_ns
    return None


def _crash_of(started: Started, *, has_run: bool) -> Crash | None:
    """A batch file's `pause` hides the exit code, so the console has a say too."""
    from app.jobs.doctor import Verdict, diagnose_log

    ended_well = has_run and not started.process.returncode
    with contextlib.suppress(SageUpError):
        if console := started.console_text().strip():
            diagnosis = diagnose_log(console.encode(errors="replace"), Monitor())
            if ended_well and diagnosis.verdict is Verdict.HEALTHY:
                return None
            if diagnosis.leads_with_cause:
                return Crash(diagnosis.headline, diagnosis.problems[0].meaning)
            if diagnosis.unknown:
                return Crash(diagnosis.headline, diagnosis.unknown[0].evidence)
    return None if ended_well else Crash(_("It did not say why."))
