"""Skips a model's passes by extending its last outputs, and repairs the latent at the next real pass.

Every model is seen as a flow: at the noise level t, from 1 to 0, the latent is (1 - t) * picture + t * noise, and the
model gives its velocity. Each real pass shows how far the velocity bends away from the line through the two before it.
That foretells the error of the next steps, which are skipped until it passes what is allowed.

A sampler's latent and its memory of earlier steps are its own. So the repairs add up in an offset: the model is given
the latent plus the offset, the sampler is given the output less it, and the result gets it at the end. Any solver of
the flow then takes the steps that it would take from the repaired latent.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

_EARLY = 1.05
"""An error at the level t grows until the end, by about 1 / (this - t) squared."""
_LASTING_BEND = 0.4
"""The share of a measured bend that holds for the steps nearby. A whole parabola overshoots."""
_BEYOND_NOISE = 0.25
"""Velocities are straightest along log(1 + this - t) for a flow, and along log(1 - t) for other models."""
_UNREPAIRED = 2.0
"""How much more an error weighs that no real pass follows."""
_STRAYING = 0.5
"""A latent that is this share of a step away from where the last output led has had noise added."""
_WIDENING = 3.0
"""A gap is at most this many times the span of the three passes that foretold its error."""
_SAME_LEVEL = 1e-6


class Step(NamedTuple):
    """One call of the model by the sampler."""

    x: torch.Tensor
    sigma: float
    next_sigma: float
    allowed_error: float
    conditions: object = None
    """Equal for the calls whose outputs lie on one curve."""
    is_before_change: bool = False
    """Whether the next step has other conditions, so that this is the last chance of a repair."""
    is_last: bool = False
    mask: torch.Tensor | None = None
    """Of inpainting: the share of each value that the sampler takes from the model."""
    longest_gap: float = math.inf
    """The most calls that may be skipped in a row."""


class _Pass(NamedTuple):
    place: float
    """On the axis along which velocities are extended. It rises as the level falls."""
    velocity: torch.Tensor


class Forecaster:
    """Follows one sampling. `parts` are the sizes of the video, the sound and so on within a packed latent."""

    def __init__(self, *, is_flow: bool, parts: Sequence[int] = ()) -> None:
        self.calls = self.skipped = self.strayed = 0
        self._is_flow, self._parts = is_flow, list(parts)
        self._offset: torch.Tensor | None = None
        self._mask: torch.Tensor | None = None
        self._conditions: object = None
        self._last: tuple[float, torch.Tensor, torch.Tensor] | None = None
        """The level, the latent and the velocity of the last call, real or not."""
        self._passes: list[_Pass] = []
        self._gap: list[float] = []
        """The levels of the calls that were skipped since the last real pass."""
        self._bends = torch.zeros(())
        """For each value, the leading factor of the parabola through the last three real passes."""
        self._bend, self._span, self._owed = math.inf, 0.0, 0.0

    def offset(self) -> torch.Tensor | None:
        """What the sampler's latent lacks."""
        return self._offset if self._offset is None or self._mask is None else self._offset * self._mask

    def denoise(self, step: Step, model: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """What the sampler is to take for the model's output."""
        self.calls, self._mask = self.calls + 1, step.mask
        level, scale = self._level(step.sigma), 1.0 if self._is_flow else 1 + step.sigma
        stride = level - self._level(step.next_sigma)
        x = step.x if (offset := self.offset()) is None else step.x + self._masked(offset)
        latent = x / scale
        if not self._carries_on(step, level, stride, latent):
            self._passes, self._gap, self._bend = [], [], math.inf
        if self._may_skip(step, level, stride):
            self.skipped += 1
            self._gap.append(level)
            place = self._place(level)
            velocity = self._line(place) + _LASTING_BEND * self._reach(place) * self._bends
            denoised = latent - level * velocity
        else:
            denoised = model(x)
            velocity = (latent - denoised) / max(level, _SAME_LEVEL)
            if (repair := self._learn(level, velocity)) is not None:
                self._offset = repair * scale + (0 if self._offset is None else self._offset)
                latent, denoised = latent + repair, denoised + repair
        self._last, self._conditions = (level, latent, velocity), step.conditions
        return denoised if self._offset is None else denoised - self._offset

    def _level(self, sigma: float) -> float:
        return sigma if self._is_flow else sigma / (1 + sigma)

    def _place(self, level: float) -> float:
        return math.log(max(1 + _BEYOND_NOISE * self._is_flow - level, _SAME_LEVEL))

    def _carries_on(self, step: Step, level: float, stride: float, latent: torch.Tensor) -> bool:
        if self._last is None or step.conditions != self._conditions:
            return False
        last_level, last_latent, velocity = self._last
        moved = last_level - level
        stray = self._size(latent - last_latent + moved * velocity)
        has_strayed = moved < -_SAME_LEVEL or not stray <= _STRAYING * max(moved, stride) * self._size(velocity)
        self.strayed += has_strayed
        return not has_strayed

    def _may_skip(self, step: Step, level: float, stride: float) -> bool:
        if not math.isfinite(self._bend) or step.is_before_change or len(self._gap) >= step.longest_gap:
            return False
        place = self._place(level)
        ahead = place - self._passes[-1].place
        # Heun's solver asks again at the same level with a better latent, of which a line knows nothing.
        if ahead < _SAME_LEVEL:
            return False
        self._owed += self._bend * self._reach(place) * stride / (_EARLY - min(level, 1.0)) ** 2
        owed = self._owed * (_UNREPAIRED if step.is_last else 1)
        return owed < step.allowed_error and ahead <= _WIDENING * self._span

    def _reach(self, place: float) -> float:
        """How a line's miss grows with the distance from the two passes that it goes through."""
        older, newer = self._passes
        return (place - newer.place) * (place - older.place)

    def _line(self, place: float) -> torch.Tensor:
        older, newer = self._passes
        return torch.lerp(older.velocity, newer.velocity, (place - older.place) / (newer.place - older.place))

    def _learn(self, level: float, velocity: torch.Tensor) -> torch.Tensor | None:
        """Takes in a real pass. Gives the repair of the steps that were skipped before it."""
        real = _Pass(self._place(level), velocity)
        gap, self._gap, self._owed, repair = self._gap, [], 0.0, None
        if self._passes and real.place - self._passes[-1].place < _SAME_LEVEL:
            self._passes[-1] = real  # no line goes through two points at one level
            return None
        if len(self._passes) == 2:
            bends = (velocity - self._line(real.place)) / self._reach(real.place)
            repair = self._repair([*gap, level], real.place, bends) if gap else None
            self._bends, self._bend, self._span = bends, self._size(bends), real.place - self._passes[0].place
        self._passes = [*self._passes[-1:], real]
        return repair

    def _repair(self, levels: list[float], end: float, bends: torch.Tensor) -> torch.Tensor:
        """What the skipped steps would have added, had they followed the curve to the real pass at the last level."""
        beyond_line = to_chord = 0.0
        for level, next_level in itertools.pairwise(levels):
            place, stride = self._place(level), next_level - level
            beyond_line += stride * self._reach(place)
            to_chord += stride * (place - self._passes[-1].place) * (end - place)
        known_now = bends * (beyond_line + (1 - _LASTING_BEND) * to_chord)
        repair = known_now - self._bends * (_LASTING_BEND * beyond_line)
        return repair if self._mask is None else repair * (self._mask > 0)

    def _masked(self, values: torch.Tensor) -> torch.Tensor:
        return values if self._mask is None else values * self._mask

    def _size(self, values: torch.Tensor) -> float:
        """The root mean square of the worst picture or part, so that a short sound counts as much as its video."""

        def means(squares: torch.Tensor) -> torch.Tensor:
            rows = squares.expand_as(values).flatten(1)
            return torch.stack([part.mean(1) for part in rows.split(self._parts or rows.shape[1], 1)])

        squares = means(self._masked(values.float()).square())
        if self._mask is not None:
            squares = squares / means(self._mask.square()).clamp_min(1e-12)
        return math.sqrt(float(squares.max()))
