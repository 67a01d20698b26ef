"""Keyboard focus: a visible ring, and a Tab order that follows the layout."""

import itertools
from collections.abc import Iterator

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QAbstractButton, QComboBox, QWidget

from app.ui.kit.theme import colors


def move_focus_ring(old: QWidget | None, new: QWidget | None) -> None:
    """Moves the ring to the focused control. As in Windows, it shows once the keyboard has been used."""
    if old is not None and (ring := old.findChild(FocusRing)):
        ring.setParent(None)
    keyboard = Qt.WidgetAttribute.WA_KeyboardFocusChange
    if isinstance(new, QAbstractButton | QComboBox) and new.window().testAttribute(keyboard):
        FocusRing(new).show()


class FocusRing(QWidget):
    def __init__(self, target: QWidget) -> None:
        super().__init__(target)
        self._target = target
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.resize(4000, 4000)  # clipped by the target, however that grows

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for color, width, inset in ((colors().text, 2, 1), (colors().card, 1, 2.5)):
                painter.setPen(QPen(QColor(color), width))
                painter.drawRoundedRect(QRectF(self._target.rect()).adjusted(inset, inset, -inset, -inset), 5, 5)


def controls_in(widget: QWidget) -> Iterator[QWidget]:
    """The controls that can take the focus, in reading order."""
    if widget.focusPolicy() & Qt.FocusPolicy.TabFocus:
        yield widget
    elif layout := widget.layout():
        for entry in map(layout.itemAt, range(layout.count())):
            if entry and (child := entry.widget()):
                yield from controls_in(child)


def order_tabs(widgets: list[QWidget]) -> None:
    for first, second in itertools.pairwise(widgets):
        QWidget.setTabOrder(first, second)
