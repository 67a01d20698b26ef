"""The node's switch and quality, and what it counted in the last run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from app.changes.state import write_state_file
from app.core import store
from app.core.errors import SageUpError
from app.core.i18n import N_, _
from app.core.json_data import from_json_data
from app.core.machine import Layout, Machine
from app.kernels_bundle.sageup_kernels.table import SETTINGS_FORMAT, NodeSettings, settings_from
from app.workflow.counts import Counts

QUALITIES = {"exact": N_("Exact"), "balanced": N_("Balanced"), "fastest": N_("Fastest")}
_SETTINGS, _LAST_RUN = "node-settings.json", "node-last-run.json"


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
    stored = store.NODE_SETTINGS.read_or_none(layout.state_dir / _SETTINGS, dict) or {}
    return settings_from({**stored, "format": SETTINGS_FORMAT})


def save_settings(layout: Layout, settings: NodeSettings) -> None:
    """A running ComfyUI follows from its next workflow on."""
    store.NODE_SETTINGS.refuse_if_newer(layout.state_dir / _SETTINGS)
    write_state_file(layout, _SETTINGS, store.NODE_SETTINGS.encode(vars(settings)))


def last_run(layout: Layout) -> LastRun | None:
    def parse(fields: Any) -> LastRun:
        return LastRun(datetime.fromtimestamp(fields["time"]).astimezone(), from_json_data(Counts, fields))

    return store.NODE_LAST_RUN.read_or_none(layout.state_dir / _LAST_RUN, parse)
