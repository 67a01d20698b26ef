"""The node's switch and quality, and what it counted in the last run."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from app.changes.state import write_state_file
from app.core.errors import SageUpError
from app.core.i18n import N_, _
from app.core.json_data import from_json_data
from app.core.machine import Layout, Machine
from app.detect.files import read_json
from app.workflow.counts import Counts

FORMAT = 1
QUALITIES = {"exact": N_("Exact"), "balanced": N_("Balanced"), "fastest": N_("Fastest")}
_SETTINGS, _LAST_RUN = "node-settings.json", "node-last-run.json"


@dataclass(frozen=True)
class NodeSettings:
    enabled: bool = True
    quality: str = "balanced"


@dataclass(frozen=True)
class LastRun:
    finished: datetime
    counts: Counts


def require_node(machine: Machine) -> Layout:
    if machine.layout is None or machine.node_version is None:
        raise SageUpError(
            _("SageUp's node is not in this ComfyUI yet."),
            _("Click Install Sage first, or run: sageup install DIR --only kernels,node"),
        )
    return machine.layout


def read_settings(layout: Layout) -> NodeSettings:
    """What cannot be read gets its default, as in the node."""
    stored = _read(layout, _SETTINGS)
    if stored.get("format") != FORMAT:
        return NodeSettings()
    quality = stored.get("quality")
    known = isinstance(quality, str) and quality in QUALITIES
    return NodeSettings(stored.get("enabled") is not False, str(quality) if known else NodeSettings.quality)


def save_settings(layout: Layout, settings: NodeSettings) -> None:
    """A running ComfyUI follows from its next workflow on."""
    stored_format = _read(layout, _SETTINGS).get("format")
    if isinstance(stored_format, int) and stored_format > FORMAT:
        raise SageUpError(_("Your settings were saved by a newer SageUp."), _("Update SageUp to change them."))
    write_state_file(layout, _SETTINGS, json.dumps({"format": FORMAT, **vars(settings)}).encode())


def last_run(layout: Layout) -> LastRun | None:
    stored = _read(layout, _LAST_RUN)
    if stored.get("format") != FORMAT:
        return None
    try:
        return LastRun(datetime.fromtimestamp(stored["time"]).astimezone(), from_json_data(Counts, stored))
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return None


def _read(layout: Layout, name: str) -> dict[str, Any]:
    stored = read_json(layout.state_dir / name)
    return stored if isinstance(stored, dict) else {}
