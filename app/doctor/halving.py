"""Finds which of many suspects brings a symptom, by trying fewer and fewer of them. It runs nothing itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate, cycle, islice

USUAL_RUNS = 9
"""Runs that the halving leaves of these go to confirming its answer again."""
_RECENT_WEIGHT = 6
_RUNS_IF_UNSTEADY = 8
_RARE = 0.01


class CulpritKind(StrEnum):
    SAGEUP = "sageup"
    FLAG = "flag"
    PACK = "pack"


@dataclass(frozen=True)
class Candidate:
    kind: CulpritKind
    name: str
    is_recent: bool = False
    needs: frozenset["Candidate"] = frozenset()
    """Those without which it does nothing."""


class Answer(StrEnum):
    FOUND = "found"
    NO_SYMPTOM = "no-symptom"
    ELSEWHERE = "elsewhere"
    """It shows with every suspect left out."""
    TOGETHER = "together"
    SEVERAL = "several"
    """One suspect brings it, and it also shows without that one."""
    COMES_AND_GOES = "comes-and-goes"
    UNCLEAR = "unclear"
    """The workflow fails in another way without some of the suspects."""


class Inconclusive(Exception):
    """A run failed in another way than the one that is looked for."""


SetUp = frozenset[Candidate]
Shows = Callable[[SetUp], int]
"""Runs with only these switched on, and gives the number of the job that shows the symptom, or else 0.

May raise `Inconclusive`.
"""


def halve(
    groups: Sequence[Sequence[Candidate]], shows: Shows, *, first_job: int = 1, is_unsteady: bool = False
) -> tuple[Answer, tuple[Candidate, ...]]:
    """A run with all of them has shown the symptom in its `first_job`. Groups are left out in turn until it goes.

    A symptom that may come and go needs more confirming. So does one that strikes now in this job and now in that.
    """
    runs, struck = 1, {first_job}

    def counted(on: SetUp) -> int:
        nonlocal runs
        runs += 1
        struck.add(job := shows(on))
        return job

    def is_doubted() -> bool:
        return is_unsteady or len(struck - {0}) > 1

    on = everything = frozenset(each for group in groups for each in group)
    untried: list[Candidate] = []
    for group in filter(None, groups):
        try:
            if counted(on - {*group}):
                on -= {*group}
                continue
        except Inconclusive:
            untried += group
            continue
        try:
            ordered = sorted(group, key=lambda each: not each.is_recent)
            return _within(ordered, on - {*group}, everything, counted, lambda: USUAL_RUNS - runs, is_doubted)
        except Inconclusive:
            return Answer.UNCLEAR, tuple(group)
    return Answer.UNCLEAR if untried else Answer.ELSEWHERE, tuple(untried)


def may_be_chance(suspects: int, runs: int) -> bool:
    """Whether a fault that strikes every other start, whatever is on, would too often seem to have a culprit.

    It mimics a given suspect with a chance of a half in each run after the first. No order of the runs changes that.
    """
    return suspects / (1 << (runs - 1)) > _RARE


def _within(
    group: Sequence[Candidate],
    base: SetUp,
    everything: SetUp,
    shows: Shows,
    spare_runs: Callable[[], int],
    is_doubted: Callable[[], bool],
) -> tuple[Answer, tuple[Candidate, ...]]:
    last = _shortest_that_shows(group, base, shows, spare_runs() - 2)
    culprit = group[last]
    alone, without = base | {culprit, *culprit.needs}, everything - {culprit}
    brings_it, stays = shows(alone), shows(without)

    def holds(good: SetUp, bad: SetUp, runs: int) -> bool:
        """The good set-up gets most of the runs, since a guilty part may well let a job pass now and then."""
        return all(bool(shows(on)) == (on is bad) for on in islice(cycle((bad, good, good)), max(0, runs)))

    if brings_it and stays:
        # Anything seems to bring a fault that needs nothing, so the run without the whole group has to hold.
        if holds(base, alone, _RUNS_IF_UNSTEADY):
            return Answer.SEVERAL, (culprit,)
    elif brings_it:
        if holds(without, alone, spare_runs()) and holds(without, alone, _RUNS_IF_UNSTEADY * is_doubted()):
            return Answer.FOUND, (culprit,)
    elif last and not stays:
        partner = group[_shortest_that_shows(group[:last], alone, shows, 0)]
        both = alone | {partner}
        if holds(everything - {partner}, both, _RUNS_IF_UNSTEADY):
            return Answer.TOGETHER, (partner, culprit)
    return Answer.COMES_AND_GOES, ()


def _shortest_that_shows(group: Sequence[Candidate], base: SetUp, shows: Shows, runs: int) -> int:
    """The place of the last of the fewest leading candidates that show it. Recent ones take fewer runs to reach."""
    weights = [0, *accumulate(_RECENT_WEIGHT if each.is_recent else 1 for each in group)]
    good, bad = 0, len(group)
    runs = max(runs, math.ceil(math.log2(bad)))
    while bad - good > 1:
        runs -= 1
        half = (weights[good] + weights[bad]) / 2
        affordable = range(max(good + 1, bad - 2**runs), min(bad - 1, good + 2**runs) + 1)
        middle = min(affordable, key=lambda place: abs(weights[place] - half))
        good, bad = (good, middle) if shows(base | {*group[:middle]}) else (middle, bad)
    return bad - 1
