"""Runs one function on a thread, and hands its events and its end to the window's thread."""

import threading
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from app.core.errors import SageUpError
from app.core.events import Event, Monitor, Notice, Progress, Stage
from app.core.logs import log, report_unexpected
from app.core.transfer import TransferMeter

_REFRESH_MS = 25


class Job(QObject):
    """The window polls it, so that a flood of events costs one repaint and no Qt object is touched off-thread."""

    advanced = Signal()
    ended = Signal()

    def __init__(self, parent: QObject, title: str, work: Callable[[Monitor], Any]) -> None:
        super().__init__(parent)  # or the garbage collector might destroy it from a later job's thread
        self.title = title
        self.stages: list[str] = []
        self.notices: list[Notice] = []
        self.progress: Progress | None = None
        self.amount = ""
        self.result: Any = None
        self.error: SageUpError | None = None
        self.monitor = Monitor(self._record)
        self._meter = TransferMeter()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=(work,), name="job")
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self._poll)

    def start(self) -> None:
        log.info("Started: %s", self.title)
        self._thread.start()
        self._timer.start()

    def cancel(self) -> None:
        self.monitor.cancelled.set()

    def _run(self, work: Callable[[Monitor], Any]) -> None:
        try:
            self.result = work(self.monitor)
        except SageUpError as error:
            log.warning("Stopped: %s", error, exc_info=error.__cause__)
            self.error = error
        except BaseException as error:
            self.error = report_unexpected(error)

    def _record(self, event: Event) -> None:
        with self._lock:
            match event:
                case Stage(title):
                    log.info(title)
                    self.stages.append(title)
                    self.progress, self.amount = None, ""
                case Notice(text):
                    log.info(text)
                    self.notices.append(event)
                case Progress():
                    self.progress, self.amount = event, self._meter.describe(event)

    def _poll(self) -> None:
        if self._thread.is_alive():
            self.advanced.emit()
        else:
            self._timer.stop()
            self.ended.emit()
            log.info("Ended: %s", self.title)
