"""Finds the ComfyUI installs on this PC."""

import contextlib
import heapq
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from app.comfy.layout import layout_at
from app.comfy.managers import recorded_folders
from app.core.events import Monitor, Progress
from app.core.i18n import _
from app.core.machine import Layout

_DEPTH = 5
_PROMISING = ("comfy", "stabilitymatrix", "stability matrix", "pinokio", "packages")
_SKIPPED = frozenset(
    {"windows", "programdata", "appdata", "system volume information", "recovery", "steamapps", "windowsapps"}
    | {"node_modules", "site-packages", "__pycache__", "custom_nodes", "models"}
)
_JUNCTION = 0xA0000003


def search_roots() -> list[Path]:
    """The folders to search, or those in SAGEUP_SEARCH_PATH. Network and optical drives can hang, and are left out."""
    if chosen := os.environ.get("SAGEUP_SEARCH_PATH"):
        return [Path(folder) for folder in chosen.split(os.pathsep) if folder]
    if sys.platform != "win32":
        return [Path.home(), *map(Path, ("/opt", "/srv", "/mnt", "/media", "/workspace"))]
    import psutil

    drives = [part for part in psutil.disk_partitions() if "fixed" in part.opts or "removable" in part.opts]
    return [Path.home(), *(Path(drive.mountpoint) for drive in drives)]


def search(roots: Iterable[Path], monitor: Monitor, *, seconds: float = 5.0) -> list[Layout]:
    """Looks in the managers' own records, and then on the disks: shallow folders and telling names first."""
    found = {layout.comfy_dir: layout for layout in map(layout_at, recorded_folders()) if layout}
    deadline = time.monotonic() + seconds
    queue = [(0, str(root)) for root in roots]
    heapq.heapify(queue)
    seen: set[str] = set()
    while queue and time.monotonic() < deadline:
        monitor.check_cancelled()
        depth, folder = heapq.heappop(queue)
        if folder in seen:
            continue
        seen.add(folder)
        if len(seen) % 500 == 0:
            monitor.emit(Progress(_("Looking for ComfyUI"), len(seen), None))
        entries = list(_entries(folder))
        if any(entry.name == "main.py" for entry in entries) and (layout := layout_at(Path(folder))):
            found.setdefault(layout.comfy_dir, layout)
            continue
        for entry in filter(_worth_entering, entries):
            cost = 0 if any(word in entry.name.lower() for word in _PROMISING) else 1
            if depth + cost <= _DEPTH:
                heapq.heappush(queue, (depth + cost, entry.path))
    return list(found.values())


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def _worth_entering(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith((".", "$")) or entry.name.lower() in _SKIPPED:
        return False
    try:
        if sys.platform == "win32" and entry.stat(follow_symlinks=False).st_reparse_tag == _JUNCTION:
            return False
        return entry.is_dir(follow_symlinks=False)
    except OSError:
        return False
