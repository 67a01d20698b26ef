"""The places inside `.sageup/`, and the versioned JSON that is kept there."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from app.changes.errors import DamagedState
from app.core.errors import SageUpError
from app.core.i18n import _
from app.core.machine import STATE_FOLDER

FORMAT = 1
POINTS = f"{STATE_FOLDER}/points"
KEPT = f"{STATE_FOLDER}/kept"
WORK = f"{STATE_FOLDER}/work"
"""Rubbish, unless a journal is open."""

_T = TypeVar("_T")


def encode(fields: Mapping[str, object]) -> bytes:
    return json.dumps({"format": FORMAT, **fields}).encode()


def read(path: Path, parse: Callable[[Any], _T]) -> _T:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise SageUpError(
                _("A newer version of SageUp has changed this ComfyUI."), _("Update SageUp and try again.")
            )
        return parse(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedState(path) from error
