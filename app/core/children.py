"""Starts the user's Python: with a clean environment, no console window, and nothing left behind."""

import contextlib
import os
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

_POLL_SECONDS = 0.1
_OUTPUT_TAIL_BYTES = 200_000


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """None if the time limit ended the process."""
    output: str
    """The end of standard output and standard error together."""


def child_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    # Bytecode would be a change to the user's folder that no plan showed.
    return inherited | {"PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", **(extra or {})}


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], output: IO[bytes], *, cwd: Path, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs the command for the length of the block, then ends it and its descendants."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=child_environment(env),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        creationflags=flags,
    )
    try:
        yield process
    finally:
        _end_tree(process)


def run_child(
    command: Sequence[str | Path],
    *,
    cwd: Path,
    time_limit: float,
    monitor: Monitor,
    env: Mapping[str, str] | None = None,
    on_poll: Callable[[], None] = lambda: None,
) -> Finished:
    """A crash or a time-out is a result. Raises OSError if the program cannot be started at all."""
    deadline = time.monotonic() + time_limit
    with tempfile.TemporaryFile() as output:
        with started(command, output, cwd=cwd, env=env) as process:
            while process.poll() is None and time.monotonic() < deadline:
                monitor.check_cancelled()
                on_poll()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
            exit_code = process.returncode
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
        return Finished(exit_code, output.read().decode("utf-8", "replace"))


def _end_tree(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    descendants = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    process.wait()
