"""Light and dark, after Windows 11."""

from dataclasses import asdict, dataclass
from string import Template

from PySide6.QtCore import QDir, Qt
from PySide6.QtGui import QColor, QFont, QPalette
from PySide6.QtWidgets import QApplication

from app.core.i18n import current_language
from app.core.resources import resource_path

_FONTS = ["Segoe UI Variable Text", "Segoe UI", "Open Sans", "Noto Sans"]
# Chinese and Japanese share characters but draw them differently.
_LANGUAGE_FONTS = {
    "zh_CN": ["Microsoft YaHei UI", "Noto Sans CJK SC"],
    "ja": ["Yu Gothic UI", "Noto Sans CJK JP"],
    "ko": ["Malgun Gothic", "Noto Sans CJK KR"],
    "zh_TW": ["Microsoft JhengHei UI", "Noto Sans CJK TC"],
}


@dataclass(frozen=True)
class Colors:
    name: str
    window: str
    page: str
    card: str
    control: str
    hover: str
    selected: str
    line: str
    edge: str
    track: str
    text: str
    soft: str
    faint: str
    accent: str
    accent_hover: str
    on_accent: str
    ok_fill: str
    warning: str
    warning_fill: str
    error: str
    error_fill: str


# fmt: off
LIGHT = Colors(
    name="light", window="#f0f3f2", page="#f9fafa", card="#ffffff", control="#fdfdfd", hover="#f4f5f5",
    selected="#e4e8e7", line="#e3e6e5", edge="#d0d4d3", track="#e4e8e7", text="#1a1c1b", soft="#5a5f5d",
    faint="#9da3a1", accent="#12724f", accent_hover="#19805b", on_accent="#ffffff", ok_fill="#e5f5ec",
    warning="#8a5300", warning_fill="#fff5d6", error="#b9271a", error_fill="#fdeaea",
)
DARK = Colors(
    name="dark", window="#1e2020", page="#262828", card="#2f3231", control="#3a3d3c", hover="#424645",
    selected="#353938", line="#3a3d3c", edge="#4a4e4d", track="#454948", text="#ffffff", soft="#c5cac8",
    faint="#808684", accent="#63d3a3", accent_hover="#5ac296", on_accent="#000000", ok_fill="#253b31",
    warning="#f7d154", warning_fill="#413720", error="#ff9fa6", error_fill="#442a2a",
)
# fmt: on

_colors = LIGHT


def colors() -> Colors:
    return _colors


def apply_theme(application: QApplication, choice: str) -> None:
    """Styles the whole application. `choice` is light, dark or system."""
    global _colors
    hints = application.styleHints()
    schemes = {"light": Qt.ColorScheme.Light, "dark": Qt.ColorScheme.Dark}
    hints.setColorScheme(schemes.get(choice, Qt.ColorScheme.Unknown))  # the title bar follows this
    _colors = DARK if schemes.get(choice, hints.colorScheme()) == Qt.ColorScheme.Dark else LIGHT

    font = QFont()
    font.setFamilies([*_FONTS, *_LANGUAGE_FONTS.get(current_language(), []), application.font().defaultFamily()])
    font.setPixelSize(14)
    application.setFont(font)
    palette = QPalette(QColor(_colors.control), QColor(_colors.window))
    palette.setColor(QPalette.ColorRole.PlaceholderText, QColor(_colors.soft))
    application.setPalette(palette)
    QDir.setSearchPaths("icons", [str(resource_path("icons"))])
    application.setStyleSheet(Template(resource_path("theme.qss").read_text("utf-8")).substitute(asdict(_colors)))
