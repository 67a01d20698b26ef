"""Cards, and the few arrangements that every page uses."""

from collections.abc import Callable
from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QCheckBox, QFrame, QVBoxLayout, QWidget

from app.ui.kit.controls import Button, text
from app.ui.kit.icons import Glyph
from app.ui.kit.layouts import MaybeWidget, column, fill, flow, row

Tone = Literal["info", "ok", "warning", "error"]


def card(*parts: MaybeWidget, gap: int = 12, padding: int = 16, tone: Tone = "info") -> QFrame:
    frame = QFrame()
    frame.setObjectName("card")
    frame.setProperty("tone", tone)
    layout = QVBoxLayout(frame)
    fill(layout, parts, gap)
    layout.setContentsMargins(max(16, padding), padding, max(16, padding), padding)
    return frame


def listing(*items: MaybeWidget) -> QFrame:
    """A card of items with lines between them."""
    parts = [part for each in filter(None, items) for part in (_divider(), each)]
    return card(*parts[1:], gap=10, padding=12)


def item(glyph: str, title: str, detail: str = "", trailing: MaybeWidget = None) -> QWidget:
    """An icon, words, and perhaps a control."""
    return row(Glyph(glyph), _words(title, detail), trailing, grow=1, gap=14)


class TickedItem(QWidget):
    """A click on the words works the box too."""

    def __init__(self, box: QCheckBox, title: str, detail: str = "") -> None:
        super().__init__()
        self._box = box
        box.setAccessibleDescription(detail)
        fill(QVBoxLayout(self), [row(box, _words(title, detail), grow=1)], 0)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._box.click()


def section(title: str, *parts: MaybeWidget) -> QWidget:
    box = column(text(title, "strong"), *parts)
    box.setContentsMargins(0, 6, 0, 0)
    return box


def banner(tone: Tone, message: str, action: MaybeWidget = None) -> QFrame:
    return card(row(Glyph(tone), text(message), action, grow=1, gap=14), padding=12, tone=tone)


def hero(glyph: str, headline: str, detail: str, *buttons: MaybeWidget) -> QFrame:
    """The top of a page: where things stand, and what to do."""
    actions = flow(*buttons) if any(buttons) else None
    words = column(text(headline, "headline"), text(detail, "soft") if detail else None, gap=4)
    frame = card(
        row(Glyph(glyph, 52, badge=True), column(words, actions, gap=16), grow=1, gap=20, top=True), padding=22
    )
    frame.setAccessibleName(headline)
    return frame


def empty_state(glyph: str, headline: str, detail: str, *buttons: MaybeWidget) -> QFrame:
    badge = Glyph(glyph, 64, badge=True)
    words = column(text(headline, "headline", centred=True), text(detail, "soft", centred=True), gap=6)
    frame = card(badge, words, flow(*buttons, centred=True), gap=18, padding=44)
    frame.findChildren(QVBoxLayout)[0].setAlignment(badge, Qt.AlignmentFlag.AlignHCenter)
    frame.setAccessibleName(headline)
    return frame


class Expander(QWidget):
    """Builds its content when first opened. `opened` holds the titles that are open, and outlives the widget."""

    def __init__(self, title: str, build: Callable[[], QWidget], opened: set[str]) -> None:
        super().__init__()
        self._title, self._build, self._opened = title, build, opened
        self._content: QWidget | None = None
        self._button = Button(title, self._toggle, "expander")
        self._button.setCheckable(True)
        self._layout = QVBoxLayout(self)
        fill(self._layout, [row(self._button)], 6)
        self._update()

    def _toggle(self) -> None:
        self._opened ^= {self._title}
        self._update()

    def _update(self) -> None:
        is_open = self._title in self._opened
        self._button.setChecked(is_open)
        self._button.relabel(self._title, "down" if is_open else "right")
        if is_open and self._content is None:
            self._content = self._build()
            self._layout.addWidget(self._content)
        if self._content is not None:
            self._content.setVisible(is_open)


def _words(title: str, detail: str) -> QWidget:
    """Stays together in the middle, beside a control that is taller."""
    box = QWidget()
    layout = QVBoxLayout(box)
    layout.addStretch()
    fill(layout, [text(title), text(detail, "caption") if detail else None], 0)
    layout.addStretch()
    return box


def _divider() -> QFrame:
    line = QFrame()
    line.setObjectName("divider")
    line.setFixedHeight(1)
    return line
