"""Skips a model's passes by extending its last two outputs, and repairs the latent at the next real pass.

Every model is seen as a flow: at the noise level t, from 1 to 0, the latent is (1 - t) * picture + t * noise, and the
model gives its velocity. Each real pass shows how far the line through the two before it missed. That foretells the
error of the next steps, which are skipped until it passes what is allowed.

A sampler's latent and its memory of earlier steps are its own. So the repairs add up in an offset: the model is given
the latent plus the offset, the sampler is given the output less it, and the result gets it at the end. Any solver of
the flow then takes the steps that it would take from the repaired latent.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

_EARLY = 1.05
"""An error at the level t grows until the end, by about 1 / (this - t)."""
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
    level: float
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
            velocity = self._forecast(level)
            denoised = latent - level * velocity
        else:
            denoised = model(x)
            velocity = (latent - denoised) / max(level, _SAME_LEVEL)
            if (repair := self._learn(_Pass(level, velocity))) is not None:
                self._offset = repair * scale + (0 if self._offset is None else self._offset)
                latent, denoised = latent + repair, denoised + repair
        self._last, self._conditions = (level, latent, velocity), step.conditions
        return denoised if self._offset is None else denoised - self._offset

    def _level(self, sigma: float) -> float:
        return sigma if self._is_flow else sigma / (1 + sigma)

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
        newer = self._passes[-1].level
        # Heun's solver asks again at the same level with a better latent, of which a line knows nothing.
        if newer - level < _SAME_LEVEL:
            return False
        self._owed += self._bend * self._reach(level) * stride / (_EARLY - min(level, 1.0))
        owed = self._owed * (_UNREPAIRED if step.is_last else 1)
        return owed < step.allowed_error and newer - level <= _WIDENING * self._span

    def _reach(self, level: float) -> float:
        """How a line's miss grows with the distance from the two passes that it goes through."""
        older, newer = self._passes
        return abs((level - newer.level) * (level - older.level))

    def _forecast(self, level: float) -> torch.Tensor:
        older, newer = self._passes
        return torch.lerp(older.velocity, newer.velocity, self._share_of_way(level, older.level, newer.level))

    def _share_of_way(self, level: float, start: float, end: float) -> float:
        """The outputs of a model that is no flow are straighter along log(1 + sigma) than along the level."""
        if not self._is_flow:
            level, start, end = (math.log1p(-each) for each in (level, start, end))
        return (level - start) / (end - start)

    def _learn(self, real: _Pass) -> torch.Tensor | None:
        """Takes in a real pass. Gives what the skipped steps would have added, had their line gone through it."""
        gap, self._gap, self._owed, repair = self._gap, [], 0.0, None
        if self._passes and self._passes[-1].level - real.level < _SAME_LEVEL:
            self._passes[-1] = real  # no line goes through two points at one level
            return None
        if len(self._passes) == 2:
            miss, reach = real.velocity - self._forecast(real.level), self._reach(real.level)
            self._bend, self._span = self._size(miss) / reach, self._passes[0].level - real.level
            if gap:
                steps = zip(gap, [*gap[1:], real.level], strict=True)
                start = self._passes[-1].level
                repair = miss * sum(self._share_of_way(at, start, real.level) * (after - at) for at, after in steps)
                repair = repair if self._mask is None else repair * (self._mask > 0)
        self._passes = [*self._passes[-1:], real]
        return repair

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
