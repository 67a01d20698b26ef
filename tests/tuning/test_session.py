"""The search for a budget, on runs whose times are given."""

from dataclasses import asdict

import pytest

from app.tuning.plan import TuningPlan
from app.tuning.session import TuningSession
from app.workflow.comparison import Picture, PicturePair
from app.workflow.trial import Run
from sageup_protocol.jobs import LeverUse
from tests.support.comparisons import measured
from tests.support.replayed_trials import ReplayedTrial


class SlowedTrial(ReplayedTrial):
    """A pass takes a second and a budget skips 6 of 20, but the first runs under one are slowed."""

    def __init__(self, slowed_runs):
        self.slowed_runs, self.made = slowed_runs, 0

    def run(self, options, on_step):
        passes = 14 if options["budget"] else 20
        self.made += passes < 20
        seconds = 21 if passes < 20 and self.made <= self.slowed_runs else passes
        run = measured([seconds / 20] * 20)
        run["samplers"] = [{"model": "m", "name": "M", "steps": 20, "passes": passes, "seconds": seconds}]
        run["counts"] = run["counts"] | {"levers": [asdict(LeverUse("forecast", "", 6, 20))] * (passes < 20)}
        return Run("", run)

    def judge(self, reference, other):
        return (PicturePair("", Picture(b"a", None), Picture(b"b", None), 0.99, psnr=34),)


@pytest.mark.parametrize(("slowed_runs", "made", "speedup"), [(0, 1, 20 / 14), (2, 3, 20 / 14), (9, 3, 1)])
def test_a_slowed_run_is_repeated_before_its_skipped_steps_are_called_no_gain(slowed_runs, made, speedup):
    trial = SlowedTrial(slowed_runs)
    found = TuningSession(trial, TuningPlan(trial.graph, 20, ()), 30).run()
    assert (trial.made, found.speedup) == (made, speedup)


class RestlessTrial(SlowedTrial):
    """Nothing is skipped under twelve times the usual budget, as with random weights."""

    def run(self, options, on_step):
        run = super().run(options | {"budget": options["budget"] >= 12}, on_step)
        if 0 < options["budget"] < 12:
            run.measured["counts"]["levers"] = [asdict(LeverUse("forecast", "spoils"))]
        return run


def test_the_budget_rises_far_while_nothing_is_skipped():
    trial = RestlessTrial(0)
    assert TuningSession(trial, TuningPlan(trial.graph, 20, ()), 30).run().speedup == 20 / 14
