"""Reads a wheel's METADATA with range requests, for mirrors that do not serve it as a file of its own."""

import io
import re
import zipfile
import zlib

import httpx

_MOST_BYTES = 16 * 2**20


def metadata_by_ranges(client: httpx.Client, url: str, size: int) -> str:
    """Reads a wheel's METADATA without fetching the wheel. It is empty if the server cannot send ranges."""
    try:
        with zipfile.ZipFile(_Ranges(client, url, size)) as wheel:
            for member in wheel.infolist():
                if re.fullmatch(r"[^/]+\.dist-info/METADATA", member.filename) and member.file_size < _MOST_BYTES:
                    return wheel.read(member).decode("utf-8", "replace")
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, httpx.HTTPError):
        pass
    return ""


class _Ranges(io.RawIOBase):
    def __init__(self, client: httpx.Client, url: str, size: int) -> None:
        self._client, self._url, self._size, self._position = client, url, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._size, self._position + size)
        if end <= self._position:
            return b""
        headers = {"Range": f"bytes={self._position}-{end - 1}", "Accept-Encoding": "identity"}
        with self._client.stream("GET", self._url, headers=headers) as response:
            if response.status_code != httpx.codes.PARTIAL_CONTENT or end - self._position > _MOST_BYTES:
                raise OSError("no ranges")
            self._position = end
            return response.read()
