"""Finds the processes in which a ComfyUI is running now."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from app.core.machine import Layout

TRIAL_VARIABLE = "SAGEUP_TRIAL"
"""Set in a ComfyUI that we start for a test, so that neither we nor the node take it for the owner's."""
_PROCESS_NAMES = ("python", "pt_main_thread", "comfy")
_LOOPBACK = {"127.0.0.1": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::1": "[::1]", "::": "[::1]"}


@dataclass(frozen=True)
class ComfyProcess:
    pid: int
    started: float
    arguments: tuple[str, ...]
    """What follows main.py."""
    folder: Path
    environment: Mapping[str, str] | None = field(repr=False)
    """None if the system does not let us read it."""

    def listening(self) -> list[tuple[str, int]]:
        """The loopback hosts and ports on which it listens. Empty while it is still starting."""
        with contextlib.suppress(psutil.Error, OSError):
            connections = psutil.Process(self.pid).net_connections("tcp")
            ends = (each.laddr for each in connections if each.status == psutil.CONN_LISTEN)
            return [(_LOOPBACK[host], port) for host, port in filter(None, ends) if host in _LOOPBACK]
        return []


def find_processes(layout: Layout) -> list[ComfyProcess]:
    """The processes that run this install's main.py, apart from our own tests. A Windows venv shows as two."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            if process.name().lower().startswith(_PROCESS_NAMES) and (comfy := _as_comfy(process, layout)):
                found.append(comfy)
    return found


def _as_comfy(process: psutil.Process, layout: Layout) -> ComfyProcess | None:
    words = process.cmdline()
    main = next((number for number, word in enumerate(words) if word.endswith("main.py")), None)
    if main is None:
        return None
    folder = Path(process.cwd())
    if os.path.realpath((folder / words[main]).parent) != os.path.realpath(layout.comfy_dir):
        return None
    environment = None
    with contextlib.suppress(psutil.AccessDenied, OSError):
        environment = process.environ()
    if environment and TRIAL_VARIABLE in environment:
        return None
    return ComfyProcess(process.pid, process.create_time(), tuple(words[main + 1 :]), folder, environment)
