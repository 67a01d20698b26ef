"""Reads zip files that nobody vouches for: safe names only, bounded size, bounded memory."""

import contextlib
import io
import re
import stat
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path

from isal import isal_zlib
from isal.igzip_lib import IsalError

from app.changes.errors import BadFile
from app.changes.tree import ancestors
from app.core.i18n import _

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_FILES = 200_000
MAX_LISTING_BYTES = 20 * 2**20
"""For the zip's directory, and for any member that is read whole."""
_MAX_DEPTH = 64
_CHUNK = 2**20
_DAMAGE = (zipfile.BadZipFile, IsalError, struct.error, ValueError, OverflowError, NotImplementedError)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"|?*\\]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE)


def is_safe_name(name: str) -> bool:
    """Whether this relative path means one ordinary file below its folder, on Windows as well."""
    parts = name.split("/")
    return (
        not _FORBIDDEN.search(name)
        and len(parts) <= _MAX_DEPTH
        and all(0 < len(part) <= 255 and part[-1] not in ". " and not _DEVICE.match(part) for part in parts)
    )


class _BoundedFile(io.FileIO):
    """A file that refuses huge reads, since zipfile reads a directory of whatever size the archive claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_LISTING_BYTES:
            raise zipfile.BadZipFile("oversized directory")
        return super().read(size)


class Archive:
    """Members may be read from several threads at once."""

    def __init__(self, path: Path, *, ignore_case: bool = True) -> None:
        self.path = path
        with self._damage_refused(), _BoundedFile(path) as file, zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
        self._check_totals(entries)
        for entry in entries:
            self._check_entry(entry)
        files = [entry for entry in entries if not entry.is_dir()]
        self._check_clashes([entry.filename.lower() if ignore_case else entry.filename for entry in files])
        self.members = {entry.filename: entry for entry in files}

    def refuse(self, problem: str) -> BadFile:
        return BadFile(self.path.name, problem)

    def refuse_name(self, name: str) -> BadFile:
        return self.refuse(_("It holds a file with the unsafe name {name}.").format(name=ascii(name[:200])))

    def read_text(self, name: str) -> str:
        if name not in self.members:
            raise self.refuse(_("It lacks the file {name}.").format(name=name))
        if self.members[name].file_size > MAX_LISTING_BYTES:
            raise self.refuse(_("Its file {name} is far too large.").format(name=name))
        return b"".join(self.chunks(name)).decode("utf-8", "replace")

    def chunks(self, name: str) -> Iterator[bytes]:
        """Yields a member's content, and never more than its stated size."""
        entry = self.members[name]
        size = checksum = 0
        with self._damage_refused():
            stream = self._packed(entry)
            for chunk in _inflated(stream) if entry.compress_type == zipfile.ZIP_DEFLATED else stream:
                size += len(chunk)
                if size > entry.file_size:
                    break
                checksum = isal_zlib.crc32(chunk, checksum)
                yield chunk
            if (size, checksum) != (entry.file_size, entry.CRC):
                raise zipfile.BadZipFile(name)

    def _packed(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as file:
            file.seek(entry.header_offset)
            signature, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            if signature != b"PK\x03\x04":
                raise zipfile.BadZipFile(entry.filename)
            file.seek(name_length + extra_length, io.SEEK_CUR)
            left = entry.compress_size
            while left and (chunk := file.read(min(left, _CHUNK // 4))):
                left -= len(chunk)
                yield chunk

    @contextlib.contextmanager
    def _damage_refused(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:  # type: ignore[misc]  # isal's stubs do not declare its error as one
            raise self.refuse(_("It is damaged, incomplete or not the right kind of file.")) from error

    def _check_totals(self, entries: list[zipfile.ZipInfo]) -> None:
        if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
            problem = _("It would unpack to more than the limit of {size} GB or {count} files.")
            raise self.refuse(problem.format(size=MAX_UNPACKED_BYTES // 2**30, count=MAX_FILES))
        size = self.path.stat().st_size
        with self._damage_refused():
            overlapping = sum(entry.compress_size for entry in entries) > size
            if overlapping or not all(0 <= entry.header_offset < size for entry in entries):
                raise zipfile.BadZipFile("members that overlap, or lie outside the file")

    def _check_entry(self, entry: zipfile.ZipInfo) -> None:
        name = entry.orig_filename
        if not is_safe_name(name.removesuffix("/")):
            raise self.refuse_name(name)
        if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise self.refuse(_("Its file {name} is a link or a device.").format(name=name))
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.refuse(_("Its file {name} is encrypted or packed in an unusual way.").format(name=name))

    def _check_clashes(self, names: list[str]) -> None:
        taken = ancestors(names)
        for name in names:
            if name in taken:
                raise self.refuse(_("It holds two things that are both called {name}.").format(name=name))
            taken.add(name)


def _inflated(packed: Iterator[bytes]) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    for data in packed:
        while not inflater.eof and ((chunk := inflater.decompress(data, _CHUNK)) or inflater.unconsumed_tail):
            yield chunk
            data = inflater.unconsumed_tail
