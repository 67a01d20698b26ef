"""Carries out a plan, going on to the next candidate that it names when preflight refuses a wheel."""

from dataclasses import dataclass, replace

from app.apply.steps import apply_plan
from app.changes.preflight import Misfit
from app.changes.restore_points import RestorePoint
from app.core.events import Monitor, Notice
from app.core.i18n import _
from app.core.machine import Layout
from app.core.plan import Part, Plan, Step
from app.resolver.rules import TRITON


@dataclass(frozen=True)
class Applied:
    plan: Plan
    """The plan as it ran."""
    point: RestorePoint | None


def apply_with_fallbacks(
    plan: Plan, layout: Layout, monitor: Monitor, *, offline: bool = False, wait: bool = False
) -> Applied:
    """Carries out a plan, turning to a step's fallbacks if its wheel is refused. It installs only what `plan` names."""
    while True:
        try:
            return Applied(plan, apply_plan(plan, layout, monitor, offline=offline, wait=wait))
        except Misfit as misfit:
            refused = next((s for s in plan.steps if s.artifact and s.artifact.filename == misfit.filename), None)
            if refused is None or not (steps := _without(plan, refused)):
                raise
            if refused.fallbacks:
                text = _("{file} would not load. {cause} Trying the next one in the plan.")
            else:
                text = _("{file} would not load, so it is left out. {cause}")
            text = text.format(file=misfit.filename, cause=misfit.cause)
            monitor.emit(Notice(text, "warning"))
            triton = next((step.version for step in steps if step.name == TRITON), plan.triton)
            plan = replace(plan, steps=steps, triton=triton, notes=(*plan.notes, text))


def _without(plan: Plan, refused: Step) -> tuple[Step, ...]:
    """The plan's steps once this one is refused. There are none if the rest makes no sense without it."""
    if refused.fallbacks:
        spare = replace(refused.fallbacks[0], fallbacks=refused.fallbacks[1:])
        return tuple(spare if step is refused else step for step in plan.steps)
    leaves_a_broken_one = refused.replaces and any(step.name == "torch" for step in plan.steps)
    if leaves_a_broken_one or refused.part not in (Part.SAGE, Part.EXTRAS):
        return ()
    # Without the real SageAttention, the stand-in that would have made way for it stays.
    if refused.part is Part.SAGE:
        return tuple(step for step in plan.steps if step.part is not Part.SAGE)
    return tuple(step for step in plan.steps if step is not refused)
