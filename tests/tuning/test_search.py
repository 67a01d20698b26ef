"""The search, against made-up workflows whose true likeness is a function of the candidate."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.tuning.search import Attempt, Candidate, Search

STEPS = 30


def options(*levers):
    """Forecasts that gain 1.5 dB for each pass, alone and with each lever, which is (name, time, error)."""
    forecasts = [({"forecast": count}, count, 11 * 10 ** (-(18 + 1.5 * count) / 10)) for count in range(4, STEPS)]
    return [
        Candidate((own | ({name: {}} if name else {}),), passes * time, error + more)
        for own, passes, error in [*forecasts, ({}, STEPS, 0.0)]
        for name, time, more in [(None, 1, 0), *levers]
    ]


def search(candidates, truth, *, floor=None, target=30, slowdown=1.0):
    found = Search([candidates], STEPS, target, spent=1.2 * STEPS, planned=2.2 * STEPS)
    other_kernel = None if floor is None else lambda share: (STEPS * (1 + 0.6 * share), floor)
    found.run(lambda one: Attempt(one, one.seconds * slowdown, truth(one)), other_kernel)
    return found


@given(st.floats(-40, 30), st.floats(0.5, 1.5), st.floats(15, 50), st.none() | st.floats(10, 60))
def test_it_costs_at_most_three_runs_and_the_winner_was_seen_to_be_alike(offset, slope, target, floor):
    found = search(
        options(("sparse", 0.5, 1e-3)), lambda one: slope * one.predicted + offset, floor=floor, target=target
    )
    assert found.spent <= 3 * STEPS
    if found.winner:
        assert found.winner.score >= min(target, math.inf if found.floor is None else found.floor - 1)
        assert found.winner.seconds < STEPS


@pytest.mark.parametrize("offset", [-10, -5, 0, 8])
def test_a_wrong_prediction_is_corrected_by_the_first_run(offset):
    found = search(options(), lambda one: one.predicted + offset)
    assert 34 <= found.winner.score <= 39 and len(found.attempts) <= 3


def test_a_prediction_that_is_far_too_cautious_does_not_cost_the_gain():
    cautious = [Candidate(one.levers, one.seconds, one.error * 100) for one in options()]
    assert search(cautious, lambda one: one.predicted + 20).winner.seconds <= 14


def test_a_lever_that_helps_is_taken():
    assert search(options(("sparse", 0.5, 1e-4)), lambda one: one.predicted).winner.candidate.names == {
        "forecast",
        "sparse",
    }


def test_a_lever_that_spoils_only_passes_that_were_not_replayed_is_dropped():
    found = search(options(("sly", 0.5, 1e-9)), lambda one: 12 if "sly" in one.names else one.predicted, floor=60)
    assert found.winner.candidate.names == {"forecast"}


def test_a_lever_is_not_blamed_for_a_prediction_that_is_off_for_all():
    found = search(options(("sparse", 0.5, 1e-5)), lambda one: one.predicted - 13)
    assert found.winner.candidate.names == {"forecast", "sparse"}


def test_a_candidate_that_is_not_faster_in_a_whole_run_does_not_win():
    assert search(options(), lambda one: one.predicted, slowdown=4).winner is None


def test_no_more_is_asked_than_two_exact_kernels_have_in_common():
    def chaotic(one):
        return min(one.predicted, 14)

    assert search(options(), chaotic, floor=14.5).winner.score == 14
    assert search(options(), chaotic, floor=45).winner is None
    assert search(options(), lambda one: one.predicted, floor=14.5).floor is None  # it is not even measured


def test_the_error_is_spent_on_the_sampler_where_it_saves_most():
    cheap = [Candidate(one.levers, one.seconds / 10, one.error) for one in options()]
    found = Search([options(), cheap], 1.1 * STEPS, 30, spent=1.1 * STEPS, planned=0)
    slow, quick = found.run(lambda one: Attempt(one, one.seconds, one.predicted), None).candidate.levers
    assert slow["forecast"] < quick.get("forecast", STEPS)
