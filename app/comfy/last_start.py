"""Reads what our node noted down when ComfyUI was last started by its owner."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from app.core import store
from app.core.json_data import from_json_data
from app.core.machine import Layout
from app.detect.files import is_dir

FILE = "node-last-start.json"


@dataclass(frozen=True)
class LastStart:
    time: float
    main: Path
    arguments: tuple[str, ...]
    folder: Path
    """The working folder, from which relative paths in the arguments count."""
    environment: Mapping[str, str | None]
    """The variables that choose the card. None is one that was not set."""
    card: str | None = None
    """The UUID of the card that torch really took."""


def read_last_start(layout: Layout) -> LastStart | None:
    """Reads the record, unless it is of another ComfyUI on the same Python, or of this one before a move."""
    record: LastStart | None = store.NODE_LAST_START.read_or_none(
        layout.state_dir / FILE, lambda fields: from_json_data(LastStart, fields)
    )
    if record and is_dir(record.folder) and os.path.realpath(record.main.parent) == os.path.realpath(layout.comfy_dir):
        return record
    return None
