"""Two pictures on top of each other, with a divider that the user moves."""

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QWheelEvent
from PySide6.QtWidgets import QAbstractSlider, QSizePolicy

from app.core.i18n import _
from app.ui.kit.theme import colors

_HEIGHT, _KNOB, _PAD = 360, 13, 8


class PictureSlider(QAbstractSlider):
    """A slider to the keyboard and to screen readers."""

    def __init__(self, before: bytes, after: bytes) -> None:
        super().__init__()
        self._pictures = QPixmap(), QPixmap()
        for picture, png in zip(self._pictures, (before, after), strict=True):
            picture.loadFromData(png)
        self.setAccessibleName(_("Move the divider"))
        self.setOrientation(Qt.Orientation.Horizontal)
        self.setRange(0, 200)
        self.setSingleStep(5)
        self.setValue(100)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setCursor(Qt.CursorShape.SplitHCursor)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setFixedHeight(_HEIGHT)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        frame = self._frame()
        self.setValue(round((event.position().x() - frame.left()) / frame.width() * self.maximum()))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # it scrolls the page

    def paintEvent(self, event: QPaintEvent) -> None:
        frame = self._frame()
        divider = frame.left() + frame.width() * self.value() / self.maximum()
        halves = frame.adjusted(0, 0, divider - frame.right(), 0), frame.adjusted(divider - frame.left(), 0, 0, 0)
        labels = (_("Without SageUp"), Qt.AlignmentFlag.AlignLeft), (_("With SageUp"), Qt.AlignmentFlag.AlignRight)
        with QPainter(self) as painter:
            painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
            for picture, half, (words, side) in zip(self._pictures, halves, labels, strict=True):
                painter.setClipRect(half)
                painter.drawPixmap(frame, picture, QRectF(picture.rect()))
                place = painter.boundingRect(frame.adjusted(2 * _PAD, 1.5 * _PAD, -2 * _PAD, 0), side, words)
                painter.fillRect(place.adjusted(-_PAD, -_PAD / 2, _PAD, _PAD / 2), QColor(0, 0, 0, 170))
                painter.setPen(QColor("white"))
                painter.drawText(place, words)
            painter.setClipping(False)
            painter.fillRect(QRectF(divider - 1, frame.top(), 2, frame.height()), QColor("white"))
            painter.setPen(QPen(QColor("white"), 4 if self.hasFocus() else 2))
            painter.setBrush(QColor(colors().accent))
            painter.drawEllipse(QRectF(divider - _KNOB, frame.center().y() - _KNOB, 2 * _KNOB, 2 * _KNOB))

    def _frame(self) -> QRectF:
        size = self._pictures[0].size().expandedTo(QSize(1, 1))
        frame = QRectF(0, 0, 1, 1)
        frame.setSize(size.scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio).expandedTo(QSize(1, 1)).toSizeF())
        frame.moveCenter(QRectF(self.rect()).center())
        return frame
