"""The files in `.sageup/` through which the app and the node talk."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

FORMAT = 1
_SETTINGS, _LAST_RUN = "node-settings.json", "node-last-run.json"
_LEVELS = 4


def folder() -> Path | None:
    """Finds `.sageup/`. It is never made here: once Undo has removed it, it has to stay away."""
    starts = (Path(__file__).absolute().parent, Path(sys.argv[0]).absolute(), Path(sys.executable).absolute())
    above = (parent / ".sageup" for start in starts for parent in list(start.parents)[:_LEVELS])
    return next((path for path in above if os.path.isdir(path)), None)  # noqa: PTH112 (Path.is_dir can raise)


def read_settings(state: Path | None) -> object:
    """The JSON of the settings file, or None if there is none that can be read."""
    try:
        return json.loads((state / _SETTINGS).read_bytes()) if state else None
    except (OSError, ValueError, RecursionError):
        return None


def allowed_backends() -> frozenset[str] | None:
    """The backends to which ComfyUI's environment limits the router. None allows all."""
    return frozenset(os.environ.get("SAGEUP_BACKENDS", "").replace(",", " ").split()) or None


def write_last_run(state: Path | None, run: dict[str, Any]) -> None:
    if state:
        draft = state / f"node-{os.getpid()}.draft"
        with contextlib.suppress(OSError):
            try:
                draft.write_text(json.dumps({"format": FORMAT, **run}), encoding="utf-8")
                draft.replace(state / _LAST_RUN)
            finally:
                draft.unlink(missing_ok=True)
