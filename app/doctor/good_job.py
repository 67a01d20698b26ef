"""Reads what our node noted down when a job last succeeded."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from app.core import store
from app.core.json_data import from_json_data
from app.core.machine import Layout

GOOD_JOB, FAILED_JOB = "node-good-job.json", "node-failed-job.log"


@dataclass(frozen=True)
class NotedPackage:
    folder: str
    """The name of its metadata folder, which holds its own name and version."""
    tags: tuple[str, ...] = ()
    source: str = ""
    """The text of its direct_url.json, if pip got it from an address or a file and not from an index."""


@dataclass(frozen=True)
class GoodJob:
    time: float
    code: Path
    python: str
    comfyui: str
    nodes: Mapping[str, str]
    packages: tuple[NotedPackage, ...]
    torch: str
    """The text of torch/version.py."""
    driver: str | None = None


def read_good_job(layout: Layout) -> GoodJob | None:
    """Reads the record, unless it is of another ComfyUI on the same Python. It still holds after a move."""
    record: GoodJob | None = store.NODE_GOOD_JOB.read_or_none(
        layout.state_dir / GOOD_JOB, lambda fields: from_json_data(GoodJob, fields)
    )
    if record and os.path.realpath(record.code) != os.path.realpath(layout.comfy_dir):
        return record if record.code.as_posix().replace("\\", "/").endswith(f"/{layout.comfy_dir.name}") else None
    return record
