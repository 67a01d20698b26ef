"""Finds what makes a workflow crash, come out black or run slowly, by leaving things out. Changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from app.comfy.comfyui import ComfyUI
from app.comfy.flags import Flags, temp_folder
from app.core.errors import SageUpError
from app.core.events import Monitor, Notice
from app.core.i18n import _
from app.core.machine import Layout, Machine
from app.core.units import format_duration
from app.detect.files import is_file
from app.doctor.candidates import ATTENTION, NODE, ON_BY_ITSELF, can_leave_packs_out
from app.doctor.halving import USUAL_RUNS, Answer, Candidate, CulpritKind, SetUp, halve, may_be_chance
from app.doctor.symptoms import Symptom
from app.jobs.cause_trials import CauseTrials
from app.jobs.inspect import load_machine
from app.jobs.trial import (
    Consent,
    Wanted,
    free_the_card,
    last_workflow,
    refuse_to_pay,
    trial_flags,
    wait_for_the_queues,
)
from app.workflow.client import Comfy
from app.workflow.files import Workflow, read_workflow
from app.workflow.instances import running_comfys
from sageup_protocol.reasons import LEVERS
from sageup_protocol.routes import FAILING_WORKFLOW

_USUAL_RUN_SECONDS = 120


@dataclass(frozen=True)
class Cause:
    machine: Machine
    workflow: str
    symptom: Symptom | None
    answer: Answer
    involved: tuple[Candidate, ...]
    evidence: str
    needed: tuple[str, ...]
    """The packs that the workflow runs, which could not be left out."""
    tried: tuple[tuple[SetUp, bool | None], ...]
    """What was on in each run, and whether the symptom showed."""

    @property
    def culprit(self) -> Candidate | None:
        return self.involved[0] if self.answer is Answer.FOUND else None

    @property
    def is_only_likely(self) -> bool:
        """Whether the runs were too few to tell the culprit from chance."""
        return self.culprit is not None and may_be_chance(len(self.tried[0][0]), len(self.tried))

    @property
    def headline(self) -> str:
        if self.culprit:
            text = _("The cause is probably {name}") if self.is_only_likely else _("The cause is {name}")
            return text.format(name=label_of(self.culprit))
        if self.answer is Answer.NO_SYMPTOM:
            return _("The problem did not show")
        return _("SageUp could not find one cause")

    @property
    def detail(self) -> str:
        names = ", ".join(map(label_of, self.involved))
        texts = {
            Answer.FOUND: _("The problem shows with it, and is gone without it."),
            Answer.NO_SYMPTOM: _(
                "The workflow ran well, and no faster with anything left out. If the problem comes and goes, "
                "try again right after it has happened."
            ),
            Answer.ELSEWHERE: _(
                "It also shows with everything left out that can be. That leaves the workflow, its models and "
                "ComfyUI itself."
            ),
            Answer.TOGETHER: _("These work alone and clash together: {names}. Disable one of them."),
            Answer.SEVERAL: _("{names} brings the problem, and so does something else. Disable it, and search again."),
            Answer.COMES_AND_GOES: _("The problem comes and goes by itself, so leaving things out proves nothing."),
            Answer.UNCLEAR: _("The workflow fails in another way when these are left out: {names}."),
        }
        needed = _("These node packs could not be left out, as the workflow needs them: {names}.")
        sentences = [texts[self.answer].format(names=names)]
        if self.is_only_likely:
            sentences.append(_("If it strikes only some of ComfyUI's starts, that may be chance: search once more."))
        if self.needed and self.answer in (Answer.ELSEWHERE, Answer.NO_SYMPTOM):
            sentences.append(needed.format(names=", ".join(self.needed)))
        return " ".join(sentences)


def label_of(candidate: Candidate) -> str:
    if candidate.kind is not CulpritKind.SAGEUP:
        return f"ComfyUI ({candidate.name})" if candidate.name in ON_BY_ITSELF else candidate.name
    if candidate in (NODE, ATTENTION):
        return "SageUp"
    return f"SageUp ({_(LEVERS[candidate.name].in_app)})"


def forewarning() -> str:
    return _(
        "SageUp starts a ComfyUI of its own about {runs} times, each time with other things left out, and runs a short "
        "form of your workflow. As a rough estimate, that takes {time}. Nothing of yours changes."
    ).format(runs=USUAL_RUNS, time=format_duration(USUAL_RUNS * _USUAL_RUN_SECONDS))


def find_cause(
    folder: Path | Layout,
    wanted: Wanted,
    monitor: Monitor,
    consent: Consent = refuse_to_pay,
    symptom: Symptom | None = None,
) -> Cause:
    """With no `symptom`, a workflow that neither fails nor comes out black is taken to be slow."""
    machine = load_machine(folder)
    assert machine.layout is not None
    layout, given = ComfyUI.of(machine.layout), read_workflow(wanted.workflow) if wanted.workflow else None
    if not can_leave_packs_out(layout):
        raise SageUpError(_("This ComfyUI is too old to be started with only some nodes."), _("Update ComfyUI first."))
    wait_for_the_queues(layout, monitor, wanted.time_limit)
    running, flags = running_comfys(layout), trial_flags(machine, layout, wanted, monitor)
    free_the_card(running, flags)
    monitor.emit(Notice(forewarning()))

    def workflow() -> Workflow:
        return given or failing_workflow(layout, running, flags)

    trials = CauseTrials(machine, layout, flags, workflow, symptom, monitor, consent, wanted.time_limit)
    first = trials.begin()
    answer, involved = Answer.NO_SYMPTOM, tuple[Candidate, ...]()
    if first.failure or symptom in (None, Symptom.SLOW):
        answer, involved = halve(
            trials.candidates.groups, trials.shows, first_job=trials.first_job, is_unsteady=trials.may_be_unsteady
        )
    if not first.failure:
        # Unless leaving something out made it faster each time, nothing says that it is slow.
        answer = Answer.NO_SYMPTOM if answer in (Answer.ELSEWHERE, Answer.UNCLEAR) else answer
        symptom = None if answer is Answer.NO_SYMPTOM else Symptom.SLOW
        trials.runs[0] = trials.runs[0][0], symptom is not None
    elif trials.was_unsteady and answer is not Answer.FOUND:
        answer, involved = Answer.COMES_AND_GOES, ()
    symptom = trials.symptom if first.failure else symptom
    needed = trials.candidates.needed
    return Cause(machine, trials.name, symptom, answer, involved, first.evidence, needed, tuple(trials.runs))


def failing_workflow(layout: ComfyUI, running: Sequence[Comfy], flags: Flags) -> Workflow:
    if workflow := next(filter(None, (comfy.last_workflow(also_failed=True) for comfy in running)), None):
        return workflow
    if is_file(kept := temp_folder(layout, flags, layout.launch.folder) / FAILING_WORKFLOW):
        return Workflow(_("Your last workflow"), read_workflow(kept).graph)
    return last_workflow(layout, (), flags)
