"""One SageUp at a time in an install. The lock is no file, so neither a kill nor a power cut can leave it behind."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from app.changes.errors import AlreadyRunning

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _ALREADY_EXISTS = 183

    @contextlib.contextmanager
    def locked(root: Path) -> Iterator[None]:
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateMutexW.restype = wintypes.HANDLE
        identity = os.stat(root)  # noqa: PTH116
        ctypes.set_last_error(0)
        handle = kernel.CreateMutexW(None, False, f"Global\\SageUp-{identity.st_dev}-{identity.st_ino}")
        if not handle:  # another Windows account made it
            raise AlreadyRunning
        try:
            if ctypes.get_last_error() == _ALREADY_EXISTS:
                raise AlreadyRunning
            yield
        finally:
            kernel.CloseHandle(wintypes.HANDLE(handle))

else:
    import fcntl

    @contextlib.contextmanager
    def locked(root: Path) -> Iterator[None]:
        descriptor = os.open(root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise AlreadyRunning from None
            yield
        finally:
            os.close(descriptor)
