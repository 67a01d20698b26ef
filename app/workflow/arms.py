"""Runs a workflow without and with the node, and gathers what the node measured."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

from app.core.errors import SageUpError
from app.core.events import Monitor, Stage
from app.core.i18n import _
from app.verify.backends import BACKENDS
from app.workflow.client import Comfy
from app.workflow.comparison import Arm, Comparison, MeasuredRun
from app.workflow.counts import Counts
from app.workflow.graph import TestGraph
from app.workflow.likeness import judge
from app.workflow.pace import Pace, total_steps

_QUICK_JOB_SECONDS, _SLOW_JOB_SECONDS = 3, 60
_WAIT_SECONDS = 10


class _Run(NamedTuple):
    with_node: bool
    is_timed: bool


def run_arms(
    comfy: Comfy,
    graph: TestGraph,
    name: str,
    monitor: Monitor,
    *,
    runs: int | None,
    time_limit: float,
    against: str | None = None,
    quick: bool | None = False,
) -> Comparison:
    """Times the graph without and with the node. With no `runs`, a quick workflow gets more runs than a slow one.

    `quick` makes three runs in all. None does so for a slow workflow.
    """
    arms: dict[bool, Mapping[str, object]] = {
        False: {"enabled": True, "backends": [against]} if against else {"enabled": False},
        True: {"enabled": True},
    }
    timed: dict[bool, list[MeasuredRun]] = {False: [], True: []}
    last_job: dict[bool, str] = {}

    def plan(sampling_seconds: float) -> list[_Run]:
        is_quick = sampling_seconds > _WAIT_SECONDS if quick is None else quick
        usual = 5 if sampling_seconds < _QUICK_JOB_SECONDS else 3 if sampling_seconds < _SLOW_JOB_SECONDS else 2
        return _runs_after_the_first(0 if is_quick else runs or usual, compiles=graph.compiles)

    def run(enabled: bool, label: str) -> MeasuredRun:
        monitor.emit(Stage(label))
        if enabled in last_job:
            comfy.forget(last_job[enabled])
        last_job[enabled], measured = comfy.run(
            graph.fresh(), arms[enabled], monitor, time_limit=time_limit, on_step=pace.on_step, stepping=graph.samplers
        )
        if against and not enabled:
            _require_served(against, Arm.of([measured]).counts)
        return measured

    def warm_up(enabled: bool) -> MeasuredRun:
        return run(enabled, _("Warming up with SageUp") if enabled else _("Warming up without SageUp"))

    pace = Pace(monitor, total_steps(graph), lambda run_seconds: len(plan(run_seconds)) * run_seconds)
    first = warm_up(not graph.compiles)
    coming = plan(sum(first["steps"]))
    each = sum(1 for one in coming if one.is_timed) // 2
    seconds = first["seconds"]
    for number, (enabled, is_timed) in enumerate(coming):
        pace.expect((len(coming) - number) * seconds)
        if is_timed:
            label = _("Run {number} of {runs} with SageUp") if enabled else _("Run {number} of {runs} without SageUp")
            timed[enabled].append(run(enabled, label.format(number=len(timed[enabled]) + 1, runs=each)))
            seconds = statistics.fmean(one["seconds"] for arm in timed.values() for one in arm)
        else:
            warm_up(enabled)

    pairs = judge(comfy, graph, last_job[False], last_job[True])
    return Comparison(name, *comfy.setting(), Arm.of(timed[False]), Arm.of(timed[True]), pairs, against=against)


def _runs_after_the_first(each: int, *, compiles: bool) -> list[_Run]:
    """The runs that follow the first warm-up, with `each` timed ones in an arm. With 0 there are only two."""
    without, with_node = _Run(False, True), _Run(True, True)
    if not each:
        return [without, with_node]
    # Taking turns cancels the drift of a card that heats up, but a compiled model would compile anew at each turn.
    if compiles:
        return [*[without] * each, _Run(True, False), *[with_node] * each]
    return [_Run(False, False), *[without, with_node] * each]


def _require_served(backend: str, counts: Counts) -> None:
    """Refuses a backend that served no call, as ComfyUI's own attention would be timed under its name."""
    if backend not in counts.by_backend:
        what = _("{backend} served none of this workflow's attention calls.").format(backend=BACKENDS[backend].label)
        advice = _("Compare with another method, or leave out --against.")
        raise SageUpError(" ".join([what, *counts.lines()]), advice)
