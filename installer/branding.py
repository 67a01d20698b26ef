"""The icon and the version resource of the Windows programs. Used by build_app.spec."""

import struct
from pathlib import Path

from PyInstaller.utils.win32 import versioninfo
from PySide6.QtCore import QBuffer, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

_ICON_SIZES = (16, 20, 24, 32, 40, 48, 64, 256)
_US_ENGLISH, _UNICODE = 0x0409, 0x04B0


def write_icon(svg: Path, ico: Path) -> None:
    pictures = [_png(svg, size) for size in _ICON_SIZES]
    directory = struct.pack("<HHH", 0, 1, len(pictures))
    offset = len(directory) + 16 * len(pictures)
    for size, picture in zip(_ICON_SIZES, pictures, strict=True):
        directory += struct.pack("<BBBBHHII", size % 256, size % 256, 0, 0, 1, 32, len(picture), offset)
        offset += len(picture)
    ico.write_bytes(directory + b"".join(pictures))


def version_resource(version: str, filename: str) -> versioninfo.VSVersionInfo:
    numbers = (*map(int, version.split(".")), 0)
    strings = {
        "CompanyName": "SageUp",
        "FileDescription": "SageUp",
        "FileVersion": version,
        "OriginalFilename": filename,
        "ProductName": "SageUp",
        "ProductVersion": version,
    }
    entries = [versioninfo.StringStruct(*entry) for entry in strings.items()]
    return versioninfo.VSVersionInfo(
        versioninfo.FixedFileInfo(filevers=numbers, prodvers=numbers),
        [
            versioninfo.StringFileInfo([versioninfo.StringTable(f"{_US_ENGLISH:04X}{_UNICODE:04X}", entries)]),
            versioninfo.VarFileInfo([versioninfo.VarStruct("Translation", [_US_ENGLISH, _UNICODE])]),
        ],
    )


def _png(svg: Path, size: int) -> bytes:
    image = QImage(size, size, QImage.Format.Format_ARGB32)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        QSvgRenderer(str(svg)).render(painter)
    buffer = QBuffer()
    image.save(buffer, "PNG")
    return bytes(buffer.data().data())
