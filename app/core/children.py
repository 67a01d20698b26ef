"""Starts the user's Python: with a clean environment, no console window, and nothing left behind."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from app.core.events import Monitor
from app.core.frozen import release_dll_directory, users_environment

# Bytecode would be a change to the user's folder that no plan showed.
OWN_VARIABLES = {"PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
_CREATE_SUSPENDED = 0x4
_POLL_SECONDS = 0.1
_OUTPUT_TAIL_BYTES = 200_000

Changes = Mapping[str, str | None]
"""Changes to an environment. None removes a variable."""


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """None if the time limit ended the process."""
    output: str
    """The end of standard output and standard error together."""


def child_environment(extra: Changes | None = None) -> dict[str, str]:
    """The user's environment, with our own variables and then `extra` on top."""
    return _changed_environment({**OWN_VARIABLES, **(extra or {})})


def _changed_environment(changes: Changes) -> dict[str, str]:
    merged = {**users_environment(), **changes}
    return {name: value for name, value in merged.items() if value is not None}


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], output: IO[bytes], *, cwd: Path, env: Changes | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs the command for the length of the block, then ends it and its descendants."""
    release_dll_directory()
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | _CREATE_SUSPENDED
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=child_environment(env),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        creationflags=flags,
        start_new_session=True,
    )
    with contextlib.ExitStack() as stack:
        stack.callback(process.wait)
        stack.callback(process.kill)
        stack.enter_context(_family(process.pid))
        stack.callback(_end_descendants, process)
        yield process


def start_for_the_user(
    command: Sequence[str | Path], *, cwd: Path, env: Changes | None = None, output: Path | None = None
) -> subprocess.Popen[bytes]:
    """Starts a program that outlives this app. It gets a console of its own, unless its output goes to a file."""
    release_dll_directory()
    readable_at_once = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"} if output else {}
    environment = _changed_environment({**(env or {}), **readable_at_once})
    flags = 0
    if sys.platform == "win32":
        if output is None:
            return subprocess.Popen(command, cwd=cwd, env=environment, creationflags=subprocess.CREATE_NEW_CONSOLE)
        flags = subprocess.CREATE_NO_WINDOW
    with (output or Path(os.devnull)).open("wb") as file:
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            creationflags=flags,
            start_new_session=True,
        )


def run_child(
    command: Sequence[str | Path],
    *,
    cwd: Path,
    time_limit: float,
    monitor: Monitor,
    env: Changes | None = None,
    on_poll: Callable[[], None] = lambda: None,
    is_kept_waiting: Callable[[], bool] = lambda: False,
) -> Finished:
    """Runs a program to its end. A crash or a time-out is a result; OSError means that it could not be started.

    The time in which it `is_kept_waiting` by us does not count toward its limit.
    """
    deadline = time.monotonic() + time_limit
    with tempfile.TemporaryFile() as output:
        with started(command, output, cwd=cwd, env=env) as process:
            while process.poll() is None and time.monotonic() < deadline:
                monitor.check_cancelled()
                on_poll()
                since = time.monotonic()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                if is_kept_waiting():
                    deadline += time.monotonic() - since
            exit_code = process.returncode
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
        return Finished(exit_code, output.read().decode("utf-8", "replace"))


@contextlib.contextmanager
def _family(pid: int) -> Iterator[None]:
    """Ends all that the process started, also those whose parent has already gone."""
    if sys.platform == "win32":
        from app.core.windows_job import job_holding

        with job_holding(pid):
            psutil.Process(pid).resume()  # only now, so that it cannot start anything outside the job
            yield
    else:
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)


def _end_descendants(process: subprocess.Popen[bytes]) -> None:
    """Reaches those that left the family by starting a session of their own."""
    if process.poll() is not None:
        return
    descendants = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()
