"""Makes the plan that is shown and then run."""

from app.catalog.index import current_index, plan_for
from app.core.machine import Machine
from app.core.plan import Plan
from app.resolver.choices import Choices, list_choices
from app.resolver.wishes import Wishes


def make_plan(machine: Machine, wishes: Wishes | None = None) -> Plan:
    """Changes nothing and needs no network. It uses the listings that `app.catalog.listings` last read."""
    return plan_for(machine, wishes or Wishes())


def choices(machine: Machine, wishes: Wishes | None = None) -> Choices:
    """The extras and exact versions on offer, given the torch that `wishes` lead to."""
    return list_choices(machine, current_index(), wishes or Wishes())
