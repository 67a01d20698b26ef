"""Line icons from resources/icons, in the theme's colours."""

from functools import cache

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QIcon, QPainter, QPaintEvent, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QWidget

from app.core.resources import resource_path
from app.ui.kit.theme import colors

_SIZES = (18, 27, 36)  # 100%, 150% and 200% scaling


@cache
def _drawing(name: str, color: str) -> QSvgRenderer:
    return QSvgRenderer(resource_path("icons", f"{name}.svg").read_bytes().replace(b"currentColor", color.encode()))


@cache
def icon(name: str, color: str = "", sizes: tuple[int, ...] = _SIZES) -> QIcon:
    result = QIcon()
    for size in sizes:
        pixmap = QPixmap(size, size)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            _drawing(name, color).render(painter)
        result.addPixmap(pixmap)
    return result


class Glyph(QWidget):
    """An icon by itself. Each tone has a shape of its own, so colour never carries the meaning alone."""

    def __init__(self, name: str, size: int = 20, *, badge: bool = False) -> None:
        super().__init__()
        self.name = name
        self._badge = badge
        self.setFixedSize(size, size)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = colors()
        tones = {"ok": theme.accent, "warning": theme.warning, "error": theme.error}
        color = tones.get(self.name, theme.accent if self._badge else theme.soft)
        area = QRectF(self.rect())
        with QPainter(self) as painter:
            if self._badge:
                fill = QColor(color)
                fill.setAlpha(32)
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(fill)
                painter.drawEllipse(area)
                inset = area.width() * 0.22
                area.adjust(inset, inset, -inset, -inset)
            _drawing(self.name, color).render(painter, area)
