"""Reads what our node noted down when a job last succeeded."""

import os

from app.core.machine import Layout, Machine
from app.doctor.changes import changes_since
from sageup_protocol.good_job import GOOD_JOB_FILE, GoodJob


def read_good_job(layout: Layout) -> GoodJob | None:
    """Reads the record, unless it is of another ComfyUI on the same Python. It still holds after a move."""
    record = GOOD_JOB_FILE.read(layout.state_dir)
    if record and os.path.realpath(record.code) != os.path.realpath(layout.comfy_dir):
        return record if record.code.as_posix().replace("\\", "/").endswith(f"/{layout.comfy_dir.name}") else None
    return record


def has_worked_as_it_is(machine: Machine) -> bool:
    assert machine.layout is not None
    record = read_good_job(machine.layout)
    return record is not None and not changes_since(record, machine)
