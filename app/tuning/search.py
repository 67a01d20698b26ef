"""Chooses which candidates get a whole run, and which of those wins. It runs nothing itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MOST_RUNS = 2.9
"""All sampling together, in runs of the untuned job. It leaves room below 3 for a run that is slower than foreseen."""
MARGIN = 4.0
"""The search aims this many dB above the target, because other seeds and prompts will not all do as well."""
FIRST_RUN = 0.5
"""The first confirming run takes at most this share of the untuned job, where the record gives that a chance."""
FORECAST = "forecast"
_ERROR_IN_PICTURE = 0.09  # the mean square in a picture for a relative error of 1, as on google/ddpm-cifar10-32
_MOST_ATTEMPTS = 4
# Times, as shares of the time that they are held against
_REAL_GAIN, _WORTH_A_RUN, _LARGE_GAIN, _SMALL_GAIN = 0.97, 0.93, 0.75, 0.6
# Likenesses and their differences, in dB
_SAME, _LUCK, _LONG_SHOT, _FAR_MISS, _MOST_CAUTION, _ANOTHER_PICTURE = 1.0, 2.0, 8.0, 12.0, 18.0, 20.0
_OTHER_KERNELS_TIME, _SMALLEST_SHARE = 1.6, 0.1


@dataclass(frozen=True)
class Candidate:
    """The levers for some samplers, with the seconds and the error that the record predicts for them."""

    levers: tuple[Mapping[str, Any], ...] = ()
    seconds: float = 0.0
    error: float = 0.0

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for levers in self.levers for name in levers)

    @property
    def predicted(self) -> float:
        """In dB, before any correction."""
        return -10 * math.log10(max(self.error * _ERROR_IN_PICTURE, 1e-12))

    def followed_by(self, other: "Candidate") -> "Candidate":
        return Candidate(self.levers + other.levers, self.seconds + other.seconds, self.error + other.error)


@dataclass(frozen=True)
class Attempt:
    """What a whole run showed about a candidate."""

    candidate: Candidate
    seconds: float
    score: float
    """Its likeness in dB. Minus infinity if a lever failed."""
    evidence: Any = None
    """Whatever the caller wants back with the winner."""

    @property
    def surprise(self) -> float:
        return self.score - self.candidate.predicted


@dataclass
class Search:
    """`options` has the candidates for each sampler. `spent` and `planned` are seconds of sampling."""

    options: Sequence[Sequence[Candidate]]
    untuned_seconds: float
    target: float
    spent: float
    planned: float
    """Past this, a run is made only to step back or for a large gain."""
    attempts: list[Attempt] = field(default_factory=list)
    floor: float | None = None
    """The likeness that another exact kernel left, if that was measured."""
    _only_forecast: bool = False

    def run(
        self, confirm: Callable[[Candidate], Attempt], other_kernel: Callable[[float], tuple[float, float]] | None
    ) -> Attempt | None:
        """`other_kernel` gives a share of the steps to another kernel, and returns the seconds and the likeness."""
        while len(self.attempts) < _MOST_ATTEMPTS:
            candidate, share = self._next(), self._share_for_floor()
            if other_kernel and share and (candidate is None or self._floor_comes_before(candidate)):
                seconds, self.floor = other_kernel(share)
                self.spent += seconds
            elif candidate:
                self._note(confirm(candidate))
            else:
                break
        return self.winner

    @property
    def winner(self) -> Attempt | None:
        """The fastest attempt that has the margin, or else the most alike of those that reach the target."""
        faster = [one for one in self.attempts if one.seconds < _REAL_GAIN * self.untuned_seconds]
        if safe := [one for one in faster if one.score >= self._aim]:
            return min(safe, key=lambda one: one.seconds)
        return max((one for one in faster if one.score >= self._least), key=lambda one: one.score, default=None)

    @property
    def _has_margin(self) -> bool:
        return self.winner is not None and self.winner.score >= self._aim

    @property
    def _least(self) -> float:
        return self.target if self.floor is None or self.floor >= self.target else self.floor - _SAME

    @property
    def _aim(self) -> float:
        return self.target + MARGIN if self._least == self.target else self._least

    def _note(self, attempt: Attempt) -> None:
        """Sets aside all levers but the forecast after a miss that the record cannot explain.

        One of them may spoil passes that were not replayed. They come back if the forecast alone misses as far.
        """
        expected = attempt.candidate.predicted + self._correction()
        is_surprise = attempt.score < expected - (_FAR_MISS / 2 if self.attempts else _FAR_MISS)
        if self._only_forecast:
            self._only_forecast = attempt.surprise > min(one.surprise for one in self.attempts) + _FAR_MISS / 3
        elif attempt.score < self.target and is_surprise and attempt.candidate.names - {FORECAST}:
            self._only_forecast = any(FORECAST in one.names for options in self.options for one in options)
        self.attempts.append(attempt)
        self.spent += attempt.seconds

    def _relevant(self) -> list[Attempt]:
        return [one for one in self.attempts if self._is_allowed(one.candidate) and one.score > -math.inf]

    def _is_allowed(self, candidate: Candidate) -> bool:
        return not self._only_forecast or candidate.names <= {FORECAST}

    def _correction(self) -> float:
        """What to add to a prediction. Good news is believed only in part, as the plan was fitted to this very seed."""
        if not self._relevant():
            return 0.0
        nearest = min(self._relevant(), key=lambda one: abs(one.score - self._aim))
        surprise = min(nearest.surprise, 100)
        return max(0.0, surprise - _LUCK) if surprise > 0 else surprise

    def _next(self) -> Candidate | None:
        open_ones, correction = self._open_candidates(), self._correction()
        aim = self._aim + (_SAME if self.attempts else 0)  # so that a near miss is not followed by another
        fastest = next((one for one in open_ones if one.predicted + correction >= aim), None)
        if not self.attempts and (fastest is None or fastest.seconds > FIRST_RUN * self.untuned_seconds):
            # The first prediction may be far too cautious, and a short run is the cheap way to find that out.
            short = [one for one in open_ones if one.seconds <= FIRST_RUN * self.untuned_seconds]
            if short and short[-1].predicted >= self._aim - _MOST_CAUTION:
                return short[-1]
        if fastest or not open_ones or self._has_margin:
            return fastest
        # None is predicted to have the margin. The mildest is still worth a run if there is hope for it.
        hope = self._aim - MARGIN / 2 if self.winner else self._least - (0 if self._relevant() else _LONG_SHOT)
        return open_ones[-1] if open_ones[-1].predicted + correction >= hope else None

    def _open_candidates(self) -> list[Candidate]:
        """Those that could still improve on the attempts so far, and for which there is time. The fastest first."""
        winner = self.winner
        slowest = min(_WORTH_A_RUN * self.untuned_seconds, (MOST_RUNS * self.untuned_seconds - self.spent) / 1.05)
        if winner and self._has_margin:
            fits_the_plan = min(_REAL_GAIN * winner.candidate.seconds, self.planned - self.spent)
            slowest = min(slowest, max(fits_the_plan, _LARGE_GAIN * winner.candidate.seconds))
        least_missed = min((one.candidate.error for one in self._relevant() if one.score < self._aim), default=math.inf)
        tried = [one.candidate for one in self.attempts]
        return [
            one for one in self._front() if one.seconds <= slowest and one.error < least_missed and one not in tried
        ]

    def _front(self) -> list[Candidate]:
        """The candidates for the whole workflow that no other beats in both time and error, the fastest first."""
        whole = [Candidate()]
        for options in self.options:
            own = _unbeaten([one for one in options if self._is_allowed(one)])
            whole = _unbeaten([earlier.followed_by(one) for earlier in whole for one in own])
        return whole

    def _floor_comes_before(self, candidate: Candidate) -> bool:
        """There is time for only one of the two. Another picture altogether is the mark of a sensitive workflow."""
        last = self.attempts[-1]
        is_another_picture = last.score < _ANOTHER_PICTURE and last.surprise < -_FAR_MISS / 2
        return is_another_picture and candidate.seconds > _SMALL_GAIN * self.untuned_seconds

    def _share_for_floor(self) -> float:
        """How many of the steps another kernel can be given within the budget. 0 if there is no call for that."""
        if self.winner or self.floor is not None or not any(one.score < self.target for one in self.attempts):
            return 0.0
        spare_runs = MOST_RUNS - self.spent / self.untuned_seconds - 1
        share = min(1.0, spare_runs / (_OTHER_KERNELS_TIME - 1))
        return share if share >= _SMALLEST_SHARE else 0.0


def _unbeaten(candidates: list[Candidate]) -> list[Candidate]:
    front: list[Candidate] = []
    for one in sorted(candidates, key=lambda one: (one.seconds, one.error)):
        if not front or one.error < front[-1].error:
            front.append(one)
    return front
