"""Times the user's own workflow in their own ComfyUI, without and with the node."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from app.comfy.comfyui import ComfyUI
from app.comfy.flags import combined, output_folder, parse_flags
from app.core.errors import SageUpError
from app.core.events import Monitor, Notice, Stage
from app.core.i18n import _
from app.core.machine import Layout, Machine
from app.jobs import workflow_results
from app.jobs.inspect import load_machine
from app.jobs.node import require_node
from app.workflow.arms import run_arms
from app.workflow.client import Comfy
from app.workflow.comparison import Comparison
from app.workflow.files import Workflow, newest_workflow, read_workflow
from app.workflow.graph import TestGraph, prepare
from app.workflow.handover import convert
from app.workflow.instances import Running, find_running, own_comfy

RUN_SECONDS = 2 * 3600


@dataclass(frozen=True)
class Wanted:
    workflow: Path | None = None
    """None is the last thing that the user generated."""
    comfy_flags: Sequence[str] = ()
    runs: int | None = None
    time_limit: float = RUN_SECONDS
    """For each run."""
    against: str | None = None
    """A backend's name, to be timed in place of ComfyUI's own attention."""
    quick: bool | None = False
    """Whether a comparison makes only three runs. None leaves that to the length of the job."""


class PaidNodes(SageUpError):
    def __init__(self, names: Sequence[str]) -> None:
        what = _("This workflow calls online services that cost money: {names}. The test may call them more than once.")
        super().__init__(what.format(names=", ".join(names)), _("Choose another workflow, or agree to the cost."))


def refuse_to_pay(question: PaidNodes) -> None:
    raise question


@dataclass(frozen=True)
class Opened:
    """A workflow that is ready to be run, and the ComfyUI that will run it."""

    machine: Machine
    layout: Layout
    comfy: Comfy
    name: str
    graph: TestGraph
    shared_card: bool
    """Whether the user's own ComfyUI is busy meanwhile."""


def compare(
    folder: Path | Layout, wanted: Wanted, monitor: Monitor, consent: Callable[[PaidNodes], None] = refuse_to_pay
) -> Comparison:
    """Runs the comparison. `consent` is called for a workflow that costs money, and returns only if the user agrees."""
    with open_workflow(folder, wanted, monitor, consent) as opened:
        found = run_arms(
            opened.comfy,
            opened.graph,
            opened.name,
            monitor,
            runs=wanted.runs,
            time_limit=wanted.time_limit,
            against=wanted.against,
            quick=wanted.quick,
        )
    found = replace(found, shared_card=opened.shared_card)
    workflow_results.remember(opened.layout, found)
    return found


@contextlib.contextmanager
def open_workflow(
    folder: Path | Layout,
    wanted: Wanted,
    monitor: Monitor,
    consent: Callable[[PaidNodes], None],
    check: Callable[[TestGraph], object] = bool,
) -> Iterator[Opened]:
    """Finds the workflow and a ComfyUI for it. One that had to be started is ended with the block.

    `check` may refuse the workflow before the user is asked to pay for it.
    """
    machine = load_machine(folder)
    workflow = read_workflow(wanted.workflow) if wanted.workflow else None
    layout = ComfyUI.of(require_node(machine))
    running, start_folder = find_running(layout), layout.launch.folder
    flags = combined(machine, layout.launch.flags, parse_flags(wanted.comfy_flags))
    for doubt in layout.launch.doubts:
        monitor.emit(Notice(doubt, "warning"))
    workflow = workflow or _last_generated(running, output_folder(layout, flags, start_folder))
    monitor.emit(Notice(_("Testing {workflow}").format(workflow=workflow.name)))

    theirs = running and running.comfy
    busy = bool(theirs and not theirs.is_idle())
    with contextlib.ExitStack() as stack:

        def start_our_own() -> Comfy:
            monitor.emit(Stage(_("Starting ComfyUI for the test")))
            page = workflow.graph is None
            comfy = stack.enter_context(own_comfy(layout, flags, monitor, start_folder=start_folder, web_page=page))
            if not comfy.has_node():
                raise _node_did_not_load(layout)
            return comfy

        comfy = theirs if theirs and not (busy or wanted.comfy_flags) and theirs.has_node() else start_our_own()
        graph = _test_graph(comfy, workflow, monitor)
        check(graph)
        if graph.paid:
            consent(PaidNodes(graph.paid))
        if comfy is theirs and graph.may_save:
            comfy = start_our_own()
        yield Opened(machine, layout, comfy, workflow.name, graph, busy)


def save_report(comparison: Comparison, path: Path | None = None) -> Path:
    return workflow_results.save_report(comparison, path)


def _last_generated(running: Running | None, outputs: Path) -> Workflow:
    if running and running.comfy and (graph := running.comfy.last_graph()):
        return Workflow(_("Your last workflow"), graph)
    if workflow := newest_workflow(outputs):
        return workflow
    raise SageUpError(
        _("Nothing that you generated was found in ComfyUI's history or its output folder."),
        _("Generate something in ComfyUI first, or choose a picture, a video or a workflow file."),
    )


def _test_graph(comfy: Comfy, workflow: Workflow, monitor: Monitor) -> TestGraph:
    monitor.emit(Stage(_("Reading the workflow")))
    graph = workflow.graph or convert(comfy, workflow.saved or {}, monitor, workflow.name)
    return prepare(graph, comfy.request("/object_info") or {})


def _node_did_not_load(layout: Layout) -> SageUpError:
    return SageUpError(
        _("ComfyUI did not load SageUp's node from {folder}.").format(folder=layout.node_dir),
        _("Click Install Sage to update it, and check that custom nodes are not switched off."),
    )
