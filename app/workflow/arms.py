"""Runs a workflow without and with the node, and gathers what the node measured."""

import base64
from collections.abc import Mapping
from typing import Any

from app.core.errors import SageUpError
from app.core.events import Monitor, Progress, Stage
from app.core.i18n import _
from app.verify.backends import BACKENDS
from app.workflow.client import Comfy
from app.workflow.comparison import Arm, Comparison, MeasuredRun, Picture, PicturePair
from app.workflow.counts import Counts
from app.workflow.graph import TestGraph

_QUICK_JOB_SECONDS, _SLOW_JOB_SECONDS = 3, 60


def run_arms(
    comfy: Comfy,
    graph: TestGraph,
    name: str,
    monitor: Monitor,
    *,
    runs: int | None,
    time_limit: float,
    against: str | None = None,
) -> Comparison:
    """Times the graph without and with the node. With no `runs`, a quick workflow gets more runs than a slow one."""
    arms: dict[bool, Mapping[str, object]] = {
        False: {"enabled": True, "backends": [against]} if against else {"enabled": False},
        True: {"enabled": True},
    }
    timed: dict[bool, list[MeasuredRun]] = {False: [], True: []}
    last_job: dict[bool, str] = {}

    def run(enabled: bool, label: str) -> MeasuredRun:
        monitor.emit(Stage(label))
        last_job[enabled], measured = comfy.run(
            *(graph.fresh(), arms[enabled], monitor),
            time_limit=time_limit,
            on_step=lambda done, total: monitor.emit(Progress(_("Steps"), done, total)),
        )
        return measured

    def warm_up(enabled: bool) -> MeasuredRun:
        return run(enabled, _("Warming up with SageUp") if enabled else _("Warming up without SageUp"))

    def time(enabled: bool) -> None:
        label = _("Run {number} of {runs} with SageUp") if enabled else _("Run {number} of {runs} without SageUp")
        timed[enabled].append(run(enabled, label.format(number=len(timed[enabled]) + 1, runs=runs)))

    first = warm_up(False)
    if against:
        _require_served(against, Arm.of([first]).counts)
    sampling = sum(first["steps"])
    runs = runs or (5 if sampling < _QUICK_JOB_SECONDS else 3 if sampling < _SLOW_JOB_SECONDS else 2)
    # Taking turns cancels the drift of a card that heats up, but a compiled model would compile anew at each turn.
    if graph.compiles:
        for _turn in range(runs):
            time(False)
    warm_up(True)
    for _turn in range(runs):
        if not graph.compiles:
            time(False)
        time(True)

    judged = comfy.request("/sageup/likeness", {"before": last_job[False], "after": last_job[True]}) or []
    pairs = tuple(
        PicturePair(graph.captures[one["name"]], _picture(one["before"]), _picture(one["after"]), one["similarity"])
        for one in judged
    )
    stats = comfy.request("/system_stats")
    system, device = stats["system"], stats["devices"][0]["name"].partition(" : ")[0].split(" ", 1)[-1]
    versions = str(system.get("comfyui_version")), str(system.get("pytorch_version"))
    return Comparison(name, device, *versions, Arm.of(timed[False]), Arm.of(timed[True]), pairs, against=against)


def _require_served(backend: str, counts: Counts) -> None:
    """Refuses a backend that served no call, as ComfyUI's own attention would be timed under its name."""
    if backend not in counts.by_backend:
        what = _("{backend} served none of this workflow's attention calls.").format(backend=BACKENDS[backend].label)
        advice = _("Compare with another method, or leave out --against.")
        raise SageUpError(" ".join([what, *counts.lines()]), advice)


def _picture(shown: Mapping[str, Any]) -> Picture:
    return Picture(base64.b64decode(shown["png"]), shown["flaw"])
