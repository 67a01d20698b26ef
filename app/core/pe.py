"""Reads a Windows program or DLL: its processor, its version, and the names that it imports and exports.

pefile stops near 8,192 exports and cuts names at 512 bytes; torch has 59,000 exports, some 3,000 bytes long.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

_EXPORTS, _IMPORTS = 0, 1
_PE32_PLUS = 0x20B
_LONGEST_NAME = 65536
_PLATFORMS = {0x8664: "win_amd64", 0xAA64: "win_arm64", 0x14C: "win32"}
_FIXED_FILE_INFO = b"\xbd\x04\xef\xfe\x00\x00\x01\x00"


class NotPe(ValueError):
    """The file is not a DLL, or is damaged."""


def platform_of(content: bytes) -> str | None:
    """The wheel platform of a program's processor, such as win_amd64."""
    header = _header_offset(content)
    return _PLATFORMS.get(int.from_bytes(content[header + 4 : header + 6], "little"))


def file_version(content: bytes) -> tuple[int, int, int, int] | None:
    """The four numbers that Explorer shows as "File version"."""
    start = content.find(_FIXED_FILE_INFO)
    if start < 0 or start + 16 > len(content):
        return None
    minor, major, fourth, third = struct.unpack_from("<4H", content, start + 8)
    return major, minor, third, fourth


def read_exports(path: Path) -> frozenset[str]:
    with _mapped(path) as image:
        if not (table := image.directory(_EXPORTS)):
            return frozenset()
        count, _functions, names = image.unpack("<3I", table + 24)
        return frozenset(image.name(address) for address in image.unpack(f"<{count}I", names)) if count else frozenset()


def read_imports(path: Path) -> dict[str, frozenset[str]]:
    """Maps each DLL's lower-case name to the names taken from it at load time. Imports by number are left out."""
    imports: dict[str, frozenset[str]] = {}
    with _mapped(path) as image:
        entry = image.directory(_IMPORTS)
        while entry:
            lookup, _time, _chain, name, addresses = image.unpack("<5I", entry)
            if not name:
                break
            library = image.name(name).lower()
            imports[library] = imports.get(library, frozenset()).union(image.imported_names(lookup or addresses))
            entry += 20
    return imports


def _header_offset(content: bytes | mmap.mmap) -> int:
    return int.from_bytes(content[60:64], "little")


class _Image:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        header = _header_offset(data)
        if data[:2] != b"MZ" or data[header : header + 4] != b"PE\0\0":
            raise NotPe
        sections, optional_size, magic = struct.unpack_from("<H12xH2xH", data, header + 6)
        self._wide = magic == _PE32_PLUS
        self._directories = header + 24 + (112 if self._wide else 96)
        first = header + 24 + optional_size
        self._sections = [struct.unpack_from("<12x3I", data, first + 40 * number) for number in range(sections)]

    def directory(self, number: int) -> int:
        (count,) = struct.unpack_from("<I", self._data, self._directories - 4)
        return int(struct.unpack_from("<I", self._data, self._directories + 8 * number)[0]) if number < count else 0

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack_from(layout, self._data, self._offset(address))

    def name(self, address: int) -> str:
        start = self._offset(address)
        end = self._data.find(b"\0", start, start + _LONGEST_NAME)
        if end < 0:
            raise NotPe
        return self._data[start:end].decode("latin-1")

    def imported_names(self, address: int) -> Iterator[str]:
        layout, width = ("<Q", 8) if self._wide else ("<I", 4)
        while entry := self.unpack(layout, address)[0]:
            if not entry >> (8 * width - 1):
                yield self.name(entry + 2)
            address += width

    def _offset(self, address: int) -> int:
        for start, size, offset in self._sections:
            if start <= address < start + size:
                return int(address - start + offset)
        raise NotPe


@contextlib.contextmanager
def _mapped(path: Path) -> Iterator[_Image]:
    with path.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield _Image(data)
        except (ValueError, struct.error) as error:
            raise NotPe(path.name) from error
