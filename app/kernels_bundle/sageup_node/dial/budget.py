"""How much error one sampling may make, and how its levers share that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sageup_protocol.settings import BALANCED, BUDGETS, FASTER, FASTEST

ALLOWANCE = "sageup_allowance"
"""Where a sampling's `Allowance` is, in its transformer options."""

_GAP_ERROR, _MANY_STEPS, _FEW_STEPS = 1.4, 30, 8
"""A budget of 1 allows each gap this error over the number of steps, since fewer steps have fewer gaps."""
_GAPS_WITH_EULER, _GAPS_BEYOND_EULER = 6, 10
"""A budget of 1 cuts a schedule into at least so many. The error grows with the cube of a gap."""
_SHARE_OF_OTHERS = 0.2
_TOLERANCE, _TOLERANCE_POWER, _EARLY_SHARE = 0.05, 0.63, 0.42
_TOLERANCES = (0.03, 0.2)
"""Under the first, sparse attention saves less than it costs."""


@dataclass
class Allowance:
    """Belongs to one sampling."""

    quality: str
    """The dial's position for this model."""
    budget: float = 0.0
    tuning: str | None = None
    """The id of the tuning that the budget comes from."""
    used: set[str] = field(default_factory=set)
    """The levers that have skipped work so far."""

    @property
    def position(self) -> str:
        """The one that the budget is nearest to."""
        if not self.budget:
            return self.quality
        if self.budget < BUDGETS[FASTER] / 2:
            return BALANCED
        return FASTER if self.budget**2 < BUDGETS[FASTER] * BUDGETS[FASTEST] else FASTEST

    def gap_error(self, steps: float) -> float:
        """For the steps between two real passes. They get what the other levers leave."""
        left = 1 - _SHARE_OF_OTHERS * len(self.used - {"forecast"})
        return left * self.budget * _GAP_ERROR / min(max(steps, _FEW_STEPS), _MANY_STEPS)

    def longest_gap(self, steps: float, *, is_euler: bool) -> int:
        """Solvers of a higher order extend the outputs themselves, and a forecast's miss with them."""
        gaps = _GAPS_WITH_EULER if is_euler else _GAPS_BEYOND_EULER
        return max(1, round(steps / gaps * math.pow(self.budget, 1 / 3)) - 1)

    def tolerance(self, *, is_early: bool) -> float:
        """For each head of sparse attention. The early steps decide the picture's layout, and get less."""
        least, most = _TOLERANCES
        tolerance = _TOLERANCE * self.budget**_TOLERANCE_POWER * (_EARLY_SHARE if is_early else 1)
        return round(min(tolerance, most), 2) if tolerance >= least else 0.0


def allowance_in(model_options: Mapping[str, Any]) -> Allowance | None:
    found: Allowance | None = model_options.get("transformer_options", {}).get(ALLOWANCE)
    return found
