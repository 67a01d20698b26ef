"""A report as before and after bars, and what each way of computing attention did in the test."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from app.core.i18n import _
from app.core.report import BackendResult, Check, Race, Report, Verdict
from app.core.units import format_milliseconds, format_number
from app.ui.kit.controls import text
from app.ui.kit.layouts import MaybeWidget, column, row
from app.ui.kit.panels import Expander, item, listing, section
from app.ui.kit.theme import colors
from app.verify.summary import REAL_GAIN, describe_gain, describe_verdict

_VERDICT_GLYPHS = {Verdict.PASSED: "ok", Verdict.LIMITED: "info", Verdict.FAILED: "error", Verdict.UNAVAILABLE: "skip"}


class BeforeAfterBars(QWidget):
    """Two labelled bars on one scale. Shorter is better."""

    _LINE = 20

    def __init__(self, before: tuple[float, str], after: tuple[float, str]) -> None:
        super().__init__()
        self._bars = ((_("Before"), *before), (_("After"), *after))
        self.setAccessibleName(_("Before: {before}. After: {after}.").format(before=before[1], after=after[1]))
        font = self.font()
        font.setPixelSize(12)
        self.setFont(font)
        self.setFixedHeight(2 * self._LINE)
        self.setMinimumWidth(170)

    def paintEvent(self, event: QPaintEvent) -> None:
        measure = self.fontMetrics().horizontalAdvance
        left = max(measure(name) for name, _value, _words in self._bars) + 10
        room = self.width() - left - measure(format_milliseconds(0.888)) - 24
        longest = max(value for _name, value, _words in self._bars) or 1
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for line, (name, value, words) in enumerate(self._bars):
                top, length = line * self._LINE, max(4.0, room * value / longest)
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(colors().accent if line else colors().faint))
                painter.drawRoundedRect(QRectF(left, top + 5, length, 10), 3, 3)
                painter.setPen(QColor(colors().soft))
                for x, caption in ((0, name), (left + length + 8, words)):
                    painter.drawText(QRectF(x, top, self.width(), self._LINE), Qt.AlignmentFlag.AlignVCenter, caption)


def report_parts(report: Report, opened: set[str]) -> list[MaybeWidget]:
    races = sorted(report.races, key=lambda race: -race.before_ms)  # video first, where people wait longest
    chart = (
        section(_("Time for one attention call (shorter is better)"), listing(*map(_race, races))) if races else None
    )
    return [chart, _checks(report), Expander(_("Details"), lambda: _details(report), opened)]


def _race(race: Race) -> QWidget:
    name = text(race.model)
    name.setFixedWidth(140)
    gain = text(describe_gain(race), "gain" if race.speedup >= REAL_GAIN else "soft")
    gain.setFixedWidth(130)
    gain.setAlignment(Qt.AlignmentFlag.AlignRight)
    before, after = ((time, format_milliseconds(time)) for time in (race.before_ms, race.after_ms))
    return row(name, BeforeAfterBars(before, after), gain, grow=1)


def _checks(report: Report) -> MaybeWidget:
    def check(result: Check | None, passed: str, failed: str) -> MaybeWidget:
        if result is None:
            return None
        return item("ok", passed) if result.passed else item("error", failed)

    items = [
        check(report.comfy_starts, _("ComfyUI still starts"), _("ComfyUI did not start")),
        check(report.triton, _("Triton works"), _("Triton does not work")),
        *(
            item(_VERDICT_GLYPHS[backend.verdict], backend.label, describe_verdict(backend.verdict))
            for backend in report.backends
            if backend.verdict != Verdict.UNAVAILABLE
        ),
    ]
    return section(_("What was checked"), listing(*items)) if any(items) else None


def _details(report: Report) -> QWidget:
    labels = {backend.name: backend.label for backend in report.backends}
    times = (
        item(
            "speed",
            race.model,
            " · ".join(
                f"{labels.get(name, name)} {format_milliseconds(time)}"
                for name, time in sorted(race.times_ms.items(), key=lambda entry: entry[1])
            ),
        )
        for race in report.races
    )
    messages = (
        item("file", check.name, check.detail)
        for check in (report.comfy_starts, report.triton)
        if check and check.detail
    )
    return column(
        listing(
            item("card", report.gpu or _("No graphics card"), f"PyTorch {report.torch}" if report.torch else ""),
            *(item("info", note) for note in report.notes),
            *messages,
            *map(_backend_details, report.backends),
            *times,
        )
    )


def _backend_details(backend: BackendResult) -> QWidget:
    def describe(check: Check) -> str:
        outcome = _("passed") if check.passed else _("failed")
        error = "" if check.error is None else format_number(float(f"{check.error:.2g}"))
        return f"{check.name}: {outcome}" + (error and f" ({error})")

    lines = (describe_verdict(backend.verdict), backend.detail, " · ".join(map(describe, backend.checks)))
    return item(_VERDICT_GLYPHS[backend.verdict], backend.label, "\n".join(filter(None, lines)))
