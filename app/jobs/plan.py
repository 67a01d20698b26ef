"""Makes the plan that is shown and then run."""

from dataclasses import replace

from app.catalog.index import current_index, plan_for
from app.comfy.comfyui import ComfyUI
from app.core.machine import Machine
from app.core.plan import Plan
from app.resolver.choices import Choices, list_choices
from app.resolver.wishes import Wishes


def make_plan(machine: Machine, wishes: Wishes | None = None) -> Plan:
    """Plans from the listings that were last read, with no network. Doubts about the launcher become notes."""
    plan = plan_for(machine, wishes or Wishes())
    doubts = ComfyUI.of(machine.layout).launch.doubts if machine.layout else ()
    return replace(plan, notes=(*plan.notes, *doubts))


def choices(machine: Machine, wishes: Wishes | None = None) -> Choices:
    """The extras and exact versions on offer, given the torch that `wishes` lead to."""
    return list_choices(machine, current_index(), wishes or Wishes())
