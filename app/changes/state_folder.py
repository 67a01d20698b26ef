"""The places inside `.sageup/`, and the reading of the history that is kept there."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from app.changes.errors import DamagedState
from app.core import store
from app.core.machine import STATE_FOLDER

POINTS = f"{STATE_FOLDER}/points"
KEPT = f"{STATE_FOLDER}/kept"
WORK = f"{STATE_FOLDER}/work"
"""Rubbish, unless a journal is open."""

_T = TypeVar("_T")


def read(path: Path, parse: Callable[[Any], _T]) -> _T:
    """Reads a file of the history. One that is missing counts as damaged."""
    try:
        return store.HISTORY.read(path, parse)
    except (FileNotFoundError, store.Damaged) as error:
        raise DamagedState(path) from error
