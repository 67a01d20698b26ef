"""A Windows job object: its processes end when its handle closes, even if this app is killed."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from ctypes import wintypes

assert sys.platform == "win32"

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_DIE_ON_UNHANDLED_EXCEPTION = 0x400  # no "python.exe has stopped working" dialog
_SET_QUOTA_AND_TERMINATE = 0x101

_kernel32 = ctypes.WinDLL("kernel32")
_kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("active_processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("priority_and_scheduling", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


@contextlib.contextmanager
def job_holding(pid: int) -> Iterator[None]:
    """Keeps a process in a job object, so that it ends with the app.

    Where Windows refuses the job, the process still runs, and is ended by its id.
    """
    job = wintypes.HANDLE(_kernel32.CreateJobObjectW(None, None))
    try:
        limits = _ExtendedLimits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
        _kernel32.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
        process = wintypes.HANDLE(_kernel32.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        _kernel32.AssignProcessToJobObject(job, process)
        _kernel32.CloseHandle(process)
        yield
    finally:
        _kernel32.CloseHandle(job)
