"""The runs of one tuning: the workflow as it is, up to three budgets, and then as it is once more."""

import uuid
from dataclasses import dataclass, replace

from app.core.events import Stage
from app.core.i18n import _
from app.tuning.outcome import Timing, Tuning
from app.tuning.plan import TuningPlan, cannot_judge, changes_by_itself, no_sampler
from app.workflow import likeness
from app.workflow.comparison import PicturePair, Side
from app.workflow.pace import Pace
from app.workflow.trial import Run, Trial
from sageup_protocol.backends import CLEAR_WIN
from sageup_protocol.jobs import LeverUse
from sageup_protocol.marks import SKIPPING_LEVERS
from sageup_protocol.reasons import NO_PROFILE_REASONS
from sageup_protocol.settings import BALANCED
from sageup_protocol.tunings import KeptTuning, budget_for

_TRIES, _REPEATS = 3, 2
_FAR_FEWER = 0.85
_MARGIN = 4
"""In dB, since other seeds will not all do as well."""
_BOLDEST_STEP, _SMALLEST_STEP = 4, 1.5
"""In dB. One result says too little to go further beyond the usual budget."""
_CAUTIOUS_STEP = 6.5
"""In dB, for a model whose outputs are so restless that the usual budget skips nothing."""
_LATER_RUNS = 2.0
"""What follows the first run, in runs of the untuned job."""


@dataclass(frozen=True)
class _Attempt:
    budget: float
    timing: Timing
    pairs: tuple[PicturePair, ...]
    uses: tuple[LeverUse, ...]
    models: tuple[str, ...]

    @property
    def score(self) -> float:
        return likeness.score(self.pairs)

    @property
    def levers(self) -> tuple[str, ...]:
        return tuple(use.lever for use in self.uses if not use.obstacle)


class TuningSession:
    def __init__(self, trial: Trial, plan: TuningPlan, min_psnr: float) -> None:
        self._trial, self._plan, self._min_psnr = trial, plan, min_psnr
        self._pace = Pace(trial.monitor, plan.steps, lambda run_seconds: run_seconds * _LATER_RUNS)
        self._sampled_seconds = 0.0

    def run(self) -> Tuning:
        reference = self._run(_("Running your workflow as it is"), 0.0)
        if not reference.measured["samplers"]:
            raise no_sampler()
        before, attempts = _timing(reference), self._try_budgets(reference)
        if any(attempt.levers or attempt.score < self._min_psnr for attempt in attempts):
            # The first run may have been slowed, and has also loaded the model.
            self._pace.expect(before.seconds)
            self._pace.revise()
            again = self._attempt(_("Running your workflow as it is"), reference, 0.0)
            if again.score < self._min_psnr:
                raise changes_by_itself()
            seconds, job_seconds = (min(before.seconds, again.timing.seconds), again.timing.job_seconds)
            before = replace(before, seconds=seconds, job_seconds=min(before.job_seconds, job_seconds))
        attempts = self._with_slowed_run_repeated(attempts, reference, before)
        verdicts = [(attempt, self._objection(attempt, reference, before)) for attempt in attempts]
        winner = min(
            (attempt for attempt, objection in verdicts if not objection),
            key=lambda one: (one.score < self._min_psnr + _MARGIN, one.timing.passes, one.timing.seconds),
            default=None,
        )
        shown, objection = (winner, "") if winner else verdicts[-1]
        left_out = [LeverUse(use.lever, use.obstacle or objection) for use in shown.uses if use.obstacle or objection]
        names = (*dict.fromkeys(one["name"] for one in reference.measured["samplers"]), *self._plan.loras)
        side, setting, tuning = Side.of([reference.measured]), self._trial.comfy.setting(), None
        if winner:
            speedup, found = before.seconds / winner.timing.seconds, (winner.models, winner.budget, winner.levers)
            tuning = KeptTuning(uuid.uuid4().hex[:6], " + ".join(names), self._min_psnr, speedup, setting[0], *found)
        reasons = {row.reason for row in side.counts.served}
        is_untested = side.gpu_clock and bool(reasons) and reasons <= NO_PROFILE_REASONS
        return Tuning(
            self._trial.name,
            *setting,
            models=names,
            size=" × ".join(map(str, next((pair.size for pair in shown.pairs if pair.size), ()))),
            min_psnr=self._min_psnr,
            before=before,
            after=winner.timing if winner else None,
            tuning=tuning,
            left_out=tuple(left_out),
            pairs=winner.pairs if winner else (),
            cost=self._sampled_seconds / before.seconds,
            estimated_seconds=self._pace.estimate,
            seconds=self._pace.elapsed,
            advice=("spills",) * side.spills + ("untested",) * is_untested,
            revised_seconds=self._pace.revised,
        )

    def _try_budgets(self, reference: Run) -> list[_Attempt]:
        """Begins with the usual budget for the likeness, and moves it by as much as each run was off."""
        attempts: list[_Attempt] = []
        aim, boldest = self._min_psnr, self._min_psnr - _BOLDEST_STEP
        for number in range(1, _TRIES + 1):
            label = _("Trying faster settings ({number})").format(number=number)
            attempts.append(last := self._attempt(label, reference, budget_for(aim)))
            if last.levers:
                following = max(aim + self._min_psnr + _MARGIN - last.score, boldest)
            elif any(use.obstacle == "spoils" for use in last.uses):
                boldest = self._min_psnr - 2 * _CAUTIOUS_STEP
                following = max(aim - _CAUTIOUS_STEP, boldest)
            else:
                break
            if abs(following - aim) < _SMALLEST_STEP:
                break
            aim = following
        return attempts

    def _with_slowed_run_repeated(self, attempts: list[_Attempt], reference: Run, before: Timing) -> list[_Attempt]:
        """A run with far fewer passes and no gain was slowed by something else, which must not cost the tuning."""
        for _repeat in range(_REPEATS):
            objections = [self._objection(attempt, reference, before) for attempt in attempts]
            slower = (one for one, objection in zip(attempts, objections, strict=True) if objection == "slower")
            best = min(slower, key=lambda one: one.timing.passes, default=None)
            if not all(objections) or best is None or best.timing.passes > _FAR_FEWER * before.passes:
                break
            self._pace.expect(best.timing.seconds)
            label = _("Trying faster settings ({number})").format(number=len(attempts) + 1)
            attempts = [*attempts, self._attempt(label, reference, best.budget)]
        return attempts

    def _objection(self, attempt: _Attempt, reference: Run, before: Timing) -> str:
        """A key of `OBSTACLES`, or empty for a budget that is worth keeping."""
        if attempt.models != _models(reference) or any(use.obstacle == "fault" for use in attempt.uses):
            return "fault"  # a model that is not known again would never get its tuning
        if attempt.score < self._min_psnr:
            return "spoils"
        return "" if attempt.levers and attempt.timing.seconds < CLEAR_WIN * before.seconds else "slower"

    def _attempt(self, label: str, reference: Run, budget: float) -> _Attempt:
        run = self._run(label, budget)
        if not (pairs := self._trial.judge(reference, run)):
            raise cannot_judge()
        uses = tuple(use for use in Side.of([run.measured]).counts.levers if use.lever in SKIPPING_LEVERS)
        return _Attempt(budget, _timing(run), pairs, uses, _models(run))

    def _run(self, label: str, budget: float) -> Run:
        self._trial.monitor.emit(Stage(label))
        run = self._trial.run({"enabled": True, "quality": BALANCED, "budget": budget}, self._pace.on_step)
        self._sampled_seconds += _timing(run).seconds
        return run


def _timing(run: Run) -> Timing:
    samplers = run.measured["samplers"]
    seconds, passes, steps = (sum(one[name] for one in samplers) for name in ("seconds", "passes", "steps"))
    return Timing(seconds, passes, steps, run.measured["seconds"])


def _models(run: Run) -> tuple[str, ...]:
    return tuple(sorted({one["model"] for one in run.measured["samplers"]}))
