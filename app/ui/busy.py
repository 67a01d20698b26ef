"""The busy state of every page: what a job has done, what it is doing, and Cancel."""

from PySide6.QtWidgets import QLabel, QProgressBar, QVBoxLayout, QWidget

from app.core.i18n import _
from app.ui.kit.controls import Button, text
from app.ui.kit.icons import Glyph
from app.ui.kit.layouts import column, fill, row
from app.ui.kit.panels import banner, card, item
from app.ui.runner import Job

_BAR_STEPS = 1000


class BusyView(QWidget):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._stage, self._label = text("", "strong"), text("", "caption")
        self._amount = text("", "caption", wrap=False)
        self._bar = QProgressBar(textVisible=False)
        self._bar.setAccessibleName(job.title)
        self._cancel = Button(_("Cancel"), job.cancel)
        self._done = card(gap=10)
        self._done.hide()
        self._stages_shown = self._notices_shown = 0
        heading = row(Glyph("bolt", 52, badge=True), text(job.title, "headline"), self._cancel, grow=1, gap=20)
        now = column(self._stage, self._bar, row(self._label, self._amount, grow=0))
        self._layout = QVBoxLayout(self)
        fill(self._layout, [card(heading, now, gap=20, padding=22), self._done], 12)
        job.advanced.connect(self._update)
        self._update()

    def _update(self) -> None:
        job, progress = self._job, self._job.progress
        stopping = job.monitor.cancelled.is_set()
        self._cancel.setEnabled(not stopping)
        _set(self._stage, _("Stopping safely…") if stopping else job.stages[-1] if job.stages else _("One moment…"))
        _set(self._label, progress.label if progress else "")
        _set(self._amount, job.amount)
        self._bar.setMaximum(_BAR_STEPS if progress and progress.total else 0)
        if progress and progress.total:
            self._bar.setValue(min(_BAR_STEPS, _BAR_STEPS * progress.done // progress.total))
        for title in job.stages[self._stages_shown : -1]:
            self._done.findChildren(QVBoxLayout)[0].addWidget(item("done", title))
            self._done.show()
            self._stages_shown += 1
        for notice in job.notices[self._notices_shown :]:
            self._layout.addWidget(banner(notice.level, notice.text))
            self._notices_shown += 1


def _set(label: QLabel, words: str) -> None:
    if label.text() != words:
        label.setText(words)
