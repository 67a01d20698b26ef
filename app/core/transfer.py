"""Turns a stream of progress events into amount, speed and time left."""

import time
from collections import deque
from collections.abc import Callable

from app.core.events import Progress
from app.core.i18n import _
from app.core.units import format_bytes, format_duration

_WINDOW_SECONDS = 5.0
_SHORTEST_SAMPLE_SECONDS = 0.5


class TransferMeter:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._samples: dict[str, deque[tuple[float, int]]] = {}

    def describe(self, progress: Progress) -> str:
        if progress.unit == "items":
            if not progress.total:
                return ""
            return _("{done} of {total}").format(done=progress.done, total=progress.total)
        amount = format_bytes(progress.done)
        if progress.total:
            amount = _("{done} of {total}").format(done=amount, total=format_bytes(progress.total))
        parts = [amount]
        if speed := self._speed(progress):
            parts.append(_("{size}/s").format(size=format_bytes(speed)))
            if progress.total and progress.total > progress.done:
                left = format_duration((progress.total - progress.done) / speed)
                parts.append(_("about {time} left").format(time=left))
        return " · ".join(parts)

    def _speed(self, progress: Progress) -> float | None:
        now = self._clock()
        samples = self._samples.setdefault(progress.label, deque())
        if samples and progress.done < samples[-1][1]:  # the download began again
            samples.clear()
        samples.append((now, progress.done))
        while len(samples) > 2 and now - samples[1][0] > _WINDOW_SECONDS:
            samples.popleft()
        since, done_then = samples[0]
        return (progress.done - done_then) / (now - since) if now - since >= _SHORTEST_SAMPLE_SECONDS else None
