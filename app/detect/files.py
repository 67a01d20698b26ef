"""Reading files that may be absent, unreadable or damaged. None of that is an error here."""

import json
import os
from pathlib import Path
from typing import Any


def read_bytes(path: Path, limit: int = 4_000_000) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except (OSError, ValueError):
        return b""


def read_tail(path: Path, limit: int) -> bytes:
    """The file's last `limit` bytes."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - limit))
            return file.read()
    except OSError:
        return b""


def read_text(path: Path) -> str:
    """Reads a file that a program wrote in UTF-8. What people save goes through `app.core.text`."""
    return read_bytes(path).decode("utf-8-sig", "replace")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError):
        return None


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208  (only the names are wanted)
    except (OSError, ValueError):
        return []


def child(folder: Path, *names: str) -> Path | None:
    """Finds a path below `folder`, ignoring case so that a Windows install reads the same from Linux."""
    for name in names:
        present = names_in(folder)
        match = name if name in present else next((each for each in present if each.lower() == name.lower()), None)
        if match is None:
            return None
        folder /= match
    return folder


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  (Path.is_file raises where access is denied)


def is_dir(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  (as above)
