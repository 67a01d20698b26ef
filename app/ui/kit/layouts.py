"""Rows and columns, written as expressions. None stands for a part that is left out."""

from collections.abc import Iterable

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QLayout, QLayoutItem, QVBoxLayout, QWidget

MaybeWidget = QWidget | None


def column(*parts: MaybeWidget, gap: int = 8) -> QWidget:
    box = QWidget()
    fill(QVBoxLayout(box), parts, gap)
    return box


def row(
    *parts: MaybeWidget, grow: int | None = None, gap: int = 12, top: bool = False, stretch_height: bool = False
) -> QWidget:
    """Puts the parts side by side. `grow` is the position of the one that takes the spare width."""
    box = QWidget()
    layout = QHBoxLayout(box)
    fill(layout, parts, gap)
    for position, part in enumerate(parts):
        if part is not None and position == grow:
            layout.setStretchFactor(part, 1)
        elif part is not None and not stretch_height:
            layout.setAlignment(part, Qt.AlignmentFlag.AlignTop if top else Qt.AlignmentFlag.AlignVCenter)
    if grow is None:
        layout.addStretch()
    return box


def flow(*parts: MaybeWidget, centred: bool = False) -> QWidget:
    """A row that wraps, for buttons whose translations may be long."""
    box = QWidget()
    layout = _FlowLayout(box, centred)
    for part in filter(None, parts):
        layout.addWidget(part)
    return box


def fill(layout: QBoxLayout, parts: Iterable[MaybeWidget], gap: int) -> None:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(gap)
    for part in filter(None, parts):
        layout.addWidget(part)


class _FlowLayout(QLayout):
    _GAP = 8

    def __init__(self, parent: QWidget, centred: bool) -> None:
        super().__init__(parent)
        self._items: list[QLayoutItem] = []
        self._centred = centred

    def addItem(self, item: QLayoutItem) -> None:
        self._items.append(item)

    def count(self) -> int:
        return len(self._items)

    def itemAt(self, index: int) -> QLayoutItem | None:
        return self._items[index] if 0 <= index < len(self._items) else None

    def takeAt(self, index: int) -> QLayoutItem | None:
        return self._items.pop(index) if 0 <= index < len(self._items) else None

    def expandingDirections(self) -> Qt.Orientation:
        return Qt.Orientation(0)

    def hasHeightForWidth(self) -> bool:
        return True

    def heightForWidth(self, width: int) -> int:
        return max((place.bottom() + 1 for place in self._places(width)), default=0)

    def sizeHint(self) -> QSize:
        width = sum(item.sizeHint().width() + self._GAP for item in self._items) - self._GAP
        return QSize(max(0, width), self.heightForWidth(width))

    def minimumSize(self) -> QSize:
        return QSize(max((item.sizeHint().width() for item in self._items), default=0), 0)

    def setGeometry(self, area: QRect) -> None:
        super().setGeometry(area)
        for item, place in zip(self._items, self._places(area.width()), strict=True):
            item.setGeometry(place.translated(area.topLeft()))

    def _places(self, width: int) -> list[QRect]:
        lines: list[list[QRect]] = []
        for item in self._items:
            place = QRect(0, 0, item.sizeHint().width(), item.sizeHint().height())
            if lines:
                last = lines[-1][-1]
                place.moveTo(last.right() + 1 + self._GAP, last.top())
                if place.right() < width:
                    lines[-1].append(place)
                    continue
                place.moveTo(0, max(each.bottom() for each in lines[-1]) + 1 + self._GAP)
            lines.append([place])
        return [
            place.translated((width - line[-1].right()) // 2 if self._centred else 0, 0)
            for line in lines
            for place in line
        ]
