"""Notices what happens to the chosen ComfyUI while no job is running, without ever making the window busy."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from PySide6.QtCore import QObject, QTimer

from app.core.logs import log

_T = TypeVar("_T")
_TICK_MS = 100
_TICKS_BETWEEN_LOOKS = 15


class Watcher(Generic[_T]):
    """Calls `look` on a thread every so often, and hands what it saw to `tell` on the window's thread."""

    def __init__(
        self, parent: QObject, may_look: Callable[[], bool], look: Callable[[], _T], tell: Callable[[_T], object]
    ) -> None:
        self._may_look, self._look, self._tell = may_look, look, tell
        self._thread: threading.Thread | None = None
        self._seen: list[_T] = []
        self._ticks = 0
        timer = QTimer(parent, interval=_TICK_MS)
        timer.timeout.connect(self._tick)
        timer.start()

    def discard(self) -> None:
        """Drops the look that is under way, as a job is about to outdate it."""
        self._seen = []

    def wait(self) -> None:
        """Waits until the look under way has let go of the install. For a job's thread."""
        if self._thread:
            self._thread.join()

    def _tick(self) -> None:
        if self._thread and self._thread.is_alive():
            return
        if not self._may_look():
            self._ticks = 0
        elif self._seen:
            self._tell(self._seen.pop())
        elif self._ticks < _TICKS_BETWEEN_LOOKS:
            self._ticks += 1
        else:
            self._ticks = 0
            self._thread = threading.Thread(target=self._run, args=(self._seen,), name="watcher", daemon=True)
            self._thread.start()

    def _run(self, seen: list[_T]) -> None:
        try:
            seen.append(self._look())
        except Exception:  # the next look may succeed, and a job reports the fault if it lasts
            log.debug("A look at ComfyUI failed", exc_info=True)
