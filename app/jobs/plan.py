"""Makes the plan that is shown and then run."""

from app.core.machine import Machine
from app.core.plan import Plan
from app.jobs.known import bundled, curated_index
from app.resolver.choices import Choices, list_choices
from app.resolver.resolve import resolve
from app.resolver.wishes import Wishes


def make_plan(machine: Machine, wishes: Wishes | None = None) -> Plan:
    """Changes nothing and needs no network."""
    return resolve(machine, curated_index(), wishes or Wishes(), bundled())


def choices(machine: Machine, wishes: Wishes | None = None) -> Choices:
    """The extras and exact versions on offer, given the torch that `wishes` lead to."""
    return list_choices(machine, curated_index(), wishes or Wishes())
