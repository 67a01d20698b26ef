"""The search for a culprit, against worlds whose truth is known."""

import random

import pytest

from app.doctor.halving import Answer, Candidate, CulpritKind, Inconclusive, halve, may_be_chance
from app.jobs.cause_trials import _JOBS

PACKS = [Candidate(CulpritKind.PACK, f"pack{number}") for number in range(14)]
NODE = Candidate(CulpritKind.SAGEUP, "node")
OURS = [NODE, *(Candidate(CulpritKind.SAGEUP, f"lever{number}", needs=frozenset({NODE})) for number in range(7))]
FLAGS = [Candidate(CulpritKind.FLAG, f"--flag{number}") for number in range(6)]


def searched(shows, packs=PACKS, **options):
    runs = [None]
    return *halve([packs, OURS, FLAGS], lambda on: runs.append(on) or shows(on), **options), len(runs)


@pytest.mark.parametrize("culprit", [*PACKS, *OURS, *FLAGS], ids=lambda each: each.name)
def test_any_one_culprit_is_found_in_nine_runs(culprit):
    answer, involved, runs = searched(lambda on: on >= {culprit, *culprit.needs})
    assert (answer, involved, runs <= 9) == (Answer.FOUND, (culprit,), True)


def test_a_pack_that_has_changed_is_reached_sooner_and_the_others_still_in_nine_runs():
    packs = [*PACKS, Candidate(CulpritKind.PACK, "new", is_recent=True)]
    tried = []
    halve([packs], lambda on: tried.append(on) or packs[-1] in on)
    assert tried.index({packs[-1]}) <= 3
    for culprit in packs:
        answer, involved, runs = searched(lambda on, culprit=culprit: culprit in on, packs)
        assert (answer, involved, runs <= 9) == (Answer.FOUND, (culprit,), True)


def fails_without_its_flag(on):
    if FLAGS[0] not in on:
        raise Inconclusive
    return True


@pytest.mark.parametrize(
    ("shows", "answer", "involved"),
    [
        (lambda on: True, Answer.ELSEWHERE, []),
        (lambda on: on >= {PACKS[2], PACKS[9]}, Answer.TOGETHER, [PACKS[2], PACKS[9]]),
        (lambda on: PACKS[2] in on or PACKS[9] in on, Answer.SEVERAL, [PACKS[2]]),
        (fails_without_its_flag, Answer.UNCLEAR, FLAGS),
    ],
)
def test_it_says_when_there_is_no_one_culprit(shows, answer, involved):
    assert searched(shows)[:2] == (answer, tuple(involved))


SEARCHES = 4000
SUSPECTS = len(PACKS + OURS + FLAGS)


def striking_jobs(chance, guilty=()):
    dice = random.Random(1).random
    return lambda on: next((job for job in range(1, _JOBS + 1) if on >= {*guilty} and dice() < chance), 0)


def striking_starts(chance):
    dice = random.Random(1).random
    return lambda on: dice() < chance


def searches(shows, **options):
    """Each begins with a run that shows the fault."""
    first_jobs = filter(None, iter(lambda: shows({*PACKS}), None))
    return [searched(shows, first_job=next(first_jobs), **options) for _search in range(SEARCHES)]


def blaming(shows, **options):
    """The answer and the runs of each search that names somebody."""
    return [(answer, runs) for answer, involved, runs in searches(shows, **options) if involved]


@pytest.mark.parametrize("chance", [0.05, 0.1, 1 - 0.5 ** (1 / _JOBS), 0.3, 0.5, 0.8])
def test_a_fault_that_strikes_jobs_at_random_seldom_gets_an_innocent_blamed(chance):
    assert len(blaming(striking_jobs(chance))) < SEARCHES / 100


@pytest.mark.parametrize("chance", [0.2, 0.5, 0.8])
def test_a_fault_that_strikes_whole_starts_at_random_is_seldom_said_to_have_a_sure_cause(chance):
    assert len(blaming(striking_starts(chance), is_unsteady=True)) < SEARCHES / 100
    blamed = blaming(striking_starts(chance))
    sure = [answer for answer, runs in blamed if answer is not Answer.FOUND or not may_be_chance(SUSPECTS, runs)]
    assert len(sure) < SEARCHES / 100


def test_a_pack_that_spoils_every_other_job_is_mostly_found_and_no_other_blamed():
    named = [involved for _answer, involved, _runs in searches(striking_jobs(0.5, [PACKS[5]]))]
    assert named.count((PACKS[5],)) > 0.6 * SEARCHES
    assert sum(PACKS[5] not in involved for involved in named if involved) < SEARCHES / 100


def test_a_fault_that_always_waits_for_the_same_job_needs_no_more_runs():
    assert searched(lambda on: 2 * (PACKS[5] in on), first_job=2) == (Answer.FOUND, (PACKS[5],), 9)
