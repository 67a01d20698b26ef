"""The runs of a search for a cause. Each starts a ComfyUI of our own with some suspects left out."""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from app.comfy.comfyui import ComfyUI
from app.comfy.flags import Flags
from app.core.errors import Cancelled, SageUpError
from app.core.events import Monitor, Notice, Progress, Stage
from app.core.i18n import _
from app.core.machine import Machine
from app.core.units import format_duration
from app.doctor.candidates import Candidates, candidates
from app.doctor.good_job import has_worked_as_it_is
from app.doctor.halving import USUAL_RUNS, Inconclusive, SetUp
from app.doctor.symptoms import Symptom
from app.jobs.node import read_settings
from app.jobs.trial import Consent, PaidNodes, read_graph
from app.workflow.client import Gone, TimeLimit
from app.workflow.files import Workflow
from app.workflow.graph import TestGraph
from app.workflow.instances import DidNotStart, OwnComfy, own_comfy
from app.workflow.observed import OBSERVER, Observed, for_the_observer, observer_files, packs_of, with_few_steps
from app.workflow.refusals import JobFailed
from app.workflow.trial import Trial

_CLEARLY_FASTER = 1.6
_WORTH_FINDING_SECONDS = 0.05
_JOBS, _MOST_JOBS = 4, 12
"""In each run. A fault may wait for a later job or strike only some, and the first of a timing loads the models."""
_TIMING_SECONDS = 4
"""Short jobs are noisy, so they are repeated for as long as this."""
_NO_START, _BLACK, _NOISE = "start", "black", "noise"
_LOADED_PACK = re.compile(r"(?m)\d seconds(?: \(IMPORT FAILED\))?: .*[\\/]([^\\/\r\n]+?)\s*$")


@dataclass(frozen=True)
class Seen:
    """How one run went."""

    failure: str = ""
    """Tells one way of failing from another. Empty if it went well."""
    evidence: str = ""
    times: tuple[float, ...] = ()
    """The seconds of sampling and of the whole job, each node at its fastest."""


@dataclass
class CauseTrials:
    machine: Machine
    layout: ComfyUI
    flags: Flags
    workflow: Callable[[], Workflow]
    """Is called once ComfyUI has started, since one that does not start needs none."""
    symptom: Symptom | None
    monitor: Monitor
    consent: Consent
    time_limit: float
    runs: list[tuple[SetUp, bool | None]] = field(default_factory=list)
    """What was on in each, and whether the symptom showed. None if it failed in another way."""
    name: str = ""
    was_unsteady: bool = False
    """Whether one and the same ComfyUI gave a good job after a bad one."""

    @property
    def may_be_unsteady(self) -> bool:
        """A ComfyUI that has done a job as it is now does not fail at every start."""
        return self.was_unsteady or (self.first.failure == _NO_START and has_worked_as_it_is(self.machine))

    def begin(self) -> Seen:
        """The first run, with everything on. It settles the symptom, and the cheapest graph that shows it."""
        began = time.monotonic()
        self.candidates = self._candidates()
        self._graph: TestGraph | None = None
        self._slow_from: tuple[int, float] | None = None
        self.first = self._run(self.candidates.everything, self._first_jobs)
        self._seconds_a_run, self.first_job = time.monotonic() - began, self._job
        if self.first.failure:
            self.symptom = Symptom.BLACK if self.first.failure in (_BLACK, _NOISE) else Symptom.CRASH
        self.runs.append((self.candidates.everything, bool(self.first.failure)))
        whole = format_duration(USUAL_RUNS * self._seconds_a_run)
        self.monitor.emit(Notice(_("New estimate: about {time} in all.").format(time=whole)))
        return self.first

    def shows(self, on: SetUp) -> int:
        left = format_duration(max(1, USUAL_RUNS - len(self.runs)) * self._seconds_a_run)
        label = _("about {time} left").format(time=left)
        seen = self._run(on, lambda comfy: self._jobs(comfy, on, self._graph), label)
        if seen.failure not in ("", self.first.failure):
            self.runs.append((on, None))
            raise Inconclusive
        self.runs.append((on, shown := bool(seen.failure) if self.first.failure else self._is_slow(seen)))
        return self._job if seen.failure else int(shown)

    def _is_slow(self, seen: Seen) -> bool:
        """The first run that is clearly faster than the first of all sets the line, halfway between the two."""
        if self._slow_from is None:
            pairs = list(zip(self.first.times, seen.times, strict=True))
            gains = [slow / max(now, 1e-6) * (slow - now > _WORTH_FINDING_SECONDS) for slow, now in pairs]
            if max(gains) < _CLEARLY_FASTER:
                return True
            which = gains.index(max(gains))
            self._slow_from = which, math.sqrt(math.prod(pairs[which]))
        return seen.times[self._slow_from[0]] > self._slow_from[1]

    def _run(self, on: SetUp, jobs: Callable[[OwnComfy], Seen], label: str = "") -> Seen:
        number = len(self.runs) + 1
        self.monitor.emit(Stage(_("Finding the cause: run {number}").format(number=number)))
        self.monitor.emit(Progress(label or _("Starting ComfyUI"), number - 1, max(number, USUAL_RUNS)))
        flags = self.candidates.flags_for(on, OBSERVER)
        self._job = 1
        try:
            with own_comfy(self.layout, flags, self.monitor, web_page=not self.runs, packs=observer_files()) as comfy:
                return jobs(comfy)
        except DidNotStart as error:
            return Seen(_NO_START, error.reason)
        except Gone as error:
            return Seen("died", error.last_words)
        except TimeLimit as error:
            return Seen("hung", error.what)
        except SageUpError as error:
            if not self.runs or isinstance(error, Cancelled):
                raise
            return Seen("refused", error.what)

    def _first_jobs(self, comfy: OwnComfy) -> Seen:
        workflow = self.workflow()
        self.name, catalogue = workflow.name, comfy.request("/object_info") or {}
        self.monitor.emit(Notice(_("Testing {workflow}").format(workflow=workflow.name)))
        graph = read_graph(comfy, workflow, self.monitor)
        if graph.paid:
            self.consent(PaidNodes(graph.paid))
        needed = packs_of(graph, catalogue)
        self.candidates = self._candidates(needed, _LOADED_PACK.findall(comfy.console()))
        on, whole = self.candidates.everything, for_the_observer(graph, catalogue, needed)
        self._graph = cheap = with_few_steps(whole)
        seen = self._jobs(comfy, on, cheap, judges_noise=cheap is whole)
        if self.symptom is Symptom.SLOW and not seen.failure:
            return seen
        # The whole workflow has the say: a fault may need all the steps, or come only from having so few.
        job, again = self._job, self._jobs(comfy, on, whole, jobs=1) if cheap is not whole or seen.failure else seen
        self.was_unsteady = bool(seen.failure) and not again.failure
        if again.failure == seen.failure or cheap is whole:
            self._job = job
            return seen
        self._graph = whole
        return again if again.failure else self._jobs(comfy, on, whole)

    def _jobs(
        self, comfy: OwnComfy, on: SetUp, graph: TestGraph | None, *, jobs: int = 0, judges_noise: bool = True
    ) -> Seen:
        if graph is None:
            return Seen()
        trial = Trial(comfy, graph, self.name, self.monitor, self.time_limit)
        observed: list[Observed] = []
        is_timed = not (self.runs and self.first.failure)
        # Few steps give noise, and so do some workflows on purpose. So it counts only on the user's word.
        looks_for_noise = self.first.failure == _NOISE if self.runs else self.symptom is Symptom.BLACK
        fewest, until = jobs or _JOBS, time.monotonic() + _TIMING_SECONDS
        while len(observed) < (_MOST_JOBS if is_timed and not jobs and time.monotonic() < until else fewest):
            self._job = len(observed) + 1
            try:
                observed.append(job := trial.observe(self.candidates.options_for(on)))
            except JobFailed as error:
                # NaN often ends a job in a later node.
                first_nan = error.result.get("first_nan")
                return Seen(_BLACK, first_nan) if first_nan else Seen(error.kind, error.what)
            if job.first_nan or job.flaw == _BLACK:
                return Seen(_BLACK, job.first_nan)
            if job.flaw == _NOISE and judges_noise and looks_for_noise:
                return Seen(_NOISE)
        self._job = 1  # slowness belongs to no one job
        return Seen(times=_times(observed, graph))

    def _candidates(self, needed: set[str] | None = None, loaded: Sequence[str] = ()) -> Candidates:
        is_on = needed is not None and read_settings(self.layout).enabled
        also = (name for name in loaded if name != OBSERVER)
        return candidates(self.machine, self.flags, is_on=is_on, needed=needed or (), also=also)


def _times(jobs: Sequence[Observed], graph: TestGraph) -> tuple[float, float]:
    """Other work on the PC only ever adds time. Nodes that the last job found cached are no part of a repeat."""
    fastest = {key: min(job.seconds.get(key, math.inf) for job in jobs) for key in jobs[-1].seconds}
    own = {key: seconds for key, seconds in fastest.items() if key not in graph.captures}
    return sum(seconds for key, seconds in own.items() if key in graph.rerun), sum(own.values())
