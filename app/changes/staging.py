"""Writes new files into a mirror of the install, hashing and flushing them on the way."""

import contextlib
import hashlib
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from app.changes import disk
from app.changes.restore_points import Fingerprint
from app.changes.tree import parent
from app.core.errors import SageUpError
from app.core.events import Monitor, Progress
from app.core.i18n import _
from app.core.machine import STATE_FOLDER

_THREADS = 6  # more than most PCs have free cores, as they spend much of their time waiting for a flush
_SPARE_BYTES = 16 * 2**20
_CLUSTER_BYTES = 4096
_PROGRESS_BYTES = 4 * 2**20
_PIECE_BYTES = 6 * 2**20
_OPEN_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


@dataclass(frozen=True)
class NewFile:
    target: str
    size: int
    chunks: Callable[[], Iterable[bytes]]
    executable: bool = False
    check: Callable[[str], None] = lambda sha256: None

    @classmethod
    def of(cls, target: str, content: bytes | Path, executable: bool = False) -> "NewFile":
        if isinstance(content, bytes):
            return cls(target, len(content), lambda: [content], executable)
        return cls(target, content.stat().st_size, lambda: _read(content), executable)


def _read(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            yield chunk


def _clash(target: str) -> SageUpError:
    return SageUpError(_("This change brings a file and a folder that are both called {name}.").format(name=target))


def check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed + _SPARE_BYTES:
        raise SageUpError(
            _("There is not enough free disk space: this needs {needed} MB, and {free} MB is free.").format(
                needed=(needed + _SPARE_BYTES) // 10**6 + 1, free=free // 10**6
            ),
            _("Free some space, or delete old restore points, and try again."),
        )


class Staging:
    """Writes new files into the work folder, and hashes them on the way.

    If two packages bring the same file the later one wins, as with pip.
    """

    def __init__(self, folder: Path, key: Callable[[str], str], monitor: Monitor) -> None:
        self.folder = folder
        self._key = key
        self._monitor = monitor
        self._files: dict[str, tuple[str, Fingerprint]] = {}
        self._folders = {"": ""}
        folder.mkdir()

    def path(self, target: str) -> Path:
        return self.folder / self._files[self._key(target)][0]

    def fingerprint(self, target: str) -> Fingerprint:
        return self._files[self._key(target)][1]

    def flush(self) -> None:
        disk.flush_folders(self.folder / folder for folder in self._folders.values())

    def write(self, files: Sequence[NewFile], label: str | None = None) -> None:
        total = sum(file.size for file in files)
        check_space(self.folder, total + _CLUSTER_BYTES * len(files))
        by_place = {self._key(file.target): (self._prepare(file.target), file) for file in files}
        for target in by_place.keys() & self._folders.keys():
            raise _clash(target)
        queue = sorted(by_place.values(), key=lambda job: job[1].size)  # taken from the end: the largest first
        tally = _Tally(self._monitor, label, total)
        if total < _PROGRESS_BYTES and len(queue) < 4 * _THREADS:
            self._drain(queue, tally)
        else:
            with ThreadPoolExecutor(_THREADS) as pool:
                try:
                    workers = [pool.submit(self._drain, queue, tally) for _thread in range(_THREADS)]
                    for worker in workers:
                        worker.result()
                finally:
                    tally.stopped = True
        tally.report()

    def _prepare(self, target: str) -> str:
        if target.partition("/")[0].lower() == STATE_FOLDER:
            raise SageUpError(_("{file} would overwrite SageUp's own records.").format(file=target))
        if self._key(target) in self._files:
            disk.delete(self.path(target))
        return f"{self._make_folder(parent(target))}/{target.rpartition('/')[2]}".removeprefix("/")

    def _make_folder(self, folder: str) -> str:
        """Makes a folder and returns its first spelling, since `Foo` and `foo` are one folder on Windows."""
        if self._key(folder) not in self._folders:
            spelt = f"{self._make_folder(parent(folder))}/{folder.rpartition('/')[2]}".removeprefix("/")
            if self._key(folder) in self._files:
                raise _clash(folder)
            (self.folder / spelt).mkdir()
            self._folders[self._key(folder)] = spelt
        return self._folders[self._key(folder)]

    def _drain(self, queue: list[tuple[str, NewFile]], tally: "_Tally") -> None:
        try:
            while not tally.stopped:
                try:
                    place, file = queue.pop()
                except IndexError:
                    return
                self._write_one(place, file, tally)
        except BaseException:
            tally.stopped = True
            raise

    def _write_one(self, place: str, file: NewFile, tally: "_Tally") -> None:
        self._monitor.check_cancelled()
        digest, path = hashlib.sha256(), self.folder / place
        with os.fdopen(os.open(path, _OPEN_FLAGS, 0o777 if file.executable else 0o666), "wb") as output:
            with _write_behind(output, file.size) as write:
                for chunk in file.chunks():
                    if tally.stopped:
                        return
                    digest.update(chunk)
                    write(chunk)
                    tally.add(len(chunk))
            file.check(digest.hexdigest())
            output.flush()
            os.fsync(output.fileno())
        status = path.stat()
        self._files[self._key(place)] = place, Fingerprint(digest.hexdigest(), status.st_size, status.st_mtime_ns)


@contextlib.contextmanager
def _write_behind(output: BinaryIO, size: int) -> Iterator[Callable[[bytes], object]]:
    """A large file is written and flushed on a second thread while its next piece is unpacked."""
    if size < 2 * _PIECE_BYTES:
        yield output.write
        return
    piece: list[bytes] = []
    busy: list[Future[None]] = []

    def store(chunks: list[bytes]) -> None:
        output.writelines(chunks)
        os.fsync(output.fileno())

    def write(chunk: bytes) -> None:
        piece.append(chunk)
        if sum(map(len, piece)) >= _PIECE_BYTES:
            if busy:
                busy.pop().result()
            busy.append(writer.submit(store, piece.copy()))
            piece.clear()

    with ThreadPoolExecutor(1) as writer:
        yield write
        if busy:
            busy.pop().result()
    output.writelines(piece)


class _Tally:
    def __init__(self, monitor: Monitor, label: str | None, total: int) -> None:
        self.stopped = False
        self._monitor, self._label, self._total = monitor, label, total
        self._done = self._reported = 0
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        self._monitor.check_cancelled()
        with self._lock:
            self._done += count
            if self._done - self._reported >= _PROGRESS_BYTES:
                self.report()

    def report(self) -> None:
        self._reported = self._done
        if self._label:
            self._monitor.emit(Progress(self._label, min(self._done, self._total), self._total, "bytes"))
