"""What all pages share: the chosen ComfyUI, the preferences, and the one job that may be running."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication

from app.core.errors import Cancelled, SageUpError
from app.core.events import Monitor
from app.core.i18n import SYSTEM, _, set_language
from app.core.logs import log
from app.core.preferences import Preferences, load_preferences, save_preferences
from app.ui.kit.theme import apply_theme
from app.ui.locale import translate_qt
from app.ui.runner import Job

if TYPE_CHECKING:
    from app.changes.restore_points import RestorePoint
    from app.core.machine import Layout
    from app.jobs.overview import Overview
    from app.resolver import Wishes

_T = TypeVar("_T")
_REMEMBERED_FOLDERS = 12


class Session(QObject):
    changed = Signal()
    restyled = Signal()
    job_ended = Signal()
    outcomes_expired = Signal()
    page_wanted = Signal(str)

    def __init__(self, application: QApplication) -> None:
        super().__init__()
        self._application = application
        self.preferences = load_preferences()
        self.folder: Path | None = None
        self.overview: Overview | None = None
        self.problem: SageUpError | None = None
        """Why `folder` has no overview."""
        self.in_practice = False
        """Whether `folder` is a practice folder, which every page must then say."""
        self.history: tuple[RestorePoint, ...] = ()
        self.wishes: Wishes | None = None
        self.job: Job | None = None
        self._found: list[Path] = []
        self.warnings: list[str] = []
        """Those of the job that ended last."""
        self.ready = False
        """Whether the first look for ComfyUI has ended."""
        self.only_looking = False
        """Whether the job changes nothing, so that closing the window need not ask."""
        self._restyle()
        application.styleHints().colorSchemeChanged.connect(self._follow_system_theme)

    def start(self, then: Callable[[], object]) -> None:
        """Opens the ComfyUI of last time, or else the first that a search finds."""
        remembered = self.preferences.folders

        def look(monitor: Monitor) -> None:
            from app.jobs.overview import catch_up, first_install

            self.folder, found = first_install(remembered, monitor)
            self.note_installs(found)
            if self.folder:
                catch_up(self.folder, monitor)

        self.run(_("Looking for your ComfyUI"), look, lambda _nothing: then(), only_looking=True)

    def run(
        self,
        title: str,
        work: Callable[[Monitor], _T],
        done: Callable[[_T], object] = lambda result: None,
        failed: Callable[[SageUpError], object] | None = None,
        *,
        only_looking: bool = False,
    ) -> None:
        """Runs `work` on a thread and then reads the install again. Does nothing while another job runs."""
        if self.job:
            return
        seen: list[Any] = []

        def work_then_look(monitor: Monitor) -> _T:
            try:
                return work(monitor)
            finally:
                seen.append(self._look())

        def finish() -> None:
            self.job, self.ready = None, True
            self.warnings = [notice.text for notice in job.notices if notice.level == "warning"]
            self._adopt(seen[0] if seen else job.error)
            if job.error is None:
                done(job.result)
            elif failed:
                failed(job.error)
            elif not isinstance(job.error, Cancelled):
                self.overview, self.problem = None, job.error
            self.changed.emit()
            self.job_ended.emit()
            job.deleteLater()

        self.job = job = Job(self, title, work_then_look)
        self.only_looking = only_looking
        job.ended.connect(finish)
        job.start()
        self.changed.emit()

    def refresh(self) -> None:
        self.run(_("Reading your ComfyUI"), lambda monitor: None, only_looking=True)

    def wish(self, wishes: "Wishes | None") -> None:
        if not self.job:
            self.wishes = wishes
            self.outcomes_expired.emit()
            self.refresh()

    def switch_to(self, folder: Path) -> None:
        """Chooses another ComfyUI from within a job. The folder is read when that job ends."""
        self.folder, self.wishes = folder, None

    def note_installs(self, layouts: "list[Layout]") -> None:
        from app.comfy.layout import address_of

        self._found += map(address_of, layouts)

    def prefer(self, preferences: Preferences) -> None:
        """Applies and saves the preferences. They take effect even if saving them raises."""
        old, self.preferences = self.preferences, preferences
        set_language(preferences.language)
        self._restyle()
        if preferences.language != old.language:
            self.refresh()  # the plan holds sentences
        save_preferences(preferences)

    def _look(self) -> "Overview | SageUpError | None":
        from app.jobs import practice
        from app.jobs.overview import history_of_broken, load_overview

        if self.folder is None:
            return None
        self.in_practice = practice.is_practice(self.folder)
        try:
            overview = load_overview(self.folder, practice.WISHES if self.in_practice else self.wishes)
        except SageUpError as error:
            self.history = history_of_broken(self.folder)
            return error
        self.history = overview.history
        return overview

    def _adopt(self, seen: "Overview | SageUpError | None") -> None:
        self.overview, self.problem = (None, seen) if isinstance(seen, SageUpError) else (seen, None)
        current = []
        if self.overview:
            self.folder, self.wishes = self.overview.folder, self.overview.wishes
            current = [str(self.folder)]
        known = dict.fromkeys([*current, *self.preferences.folders, *map(str, self._found)])
        self._found = []
        if (folders := tuple(known)[:_REMEMBERED_FOLDERS]) != self.preferences.folders:
            self.preferences = replace(self.preferences, folders=folders)
            try:
                save_preferences(self.preferences)
            except SageUpError as error:
                log.warning("%s", error)

    def _follow_system_theme(self) -> None:
        if self.preferences.theme == SYSTEM:
            self._restyle()

    def _restyle(self) -> None:
        apply_theme(self._application, self.preferences.theme)
        translate_qt(self._application)
        self.restyled.emit()
        self.changed.emit()
