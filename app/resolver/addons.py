"""The steps for add-ons that a new Triton would break."""

from collections.abc import Sequence

from app.core.i18n import _
from app.core.machine import Machine
from app.core.plan import Action, Part, Step
from app.resolver.rules import TRITON, Rules
from app.resolver.steps import own_version


def addon_steps(machine: Machine, rules: Rules, steps: Sequence[Step]) -> list[Step]:
    """Updates the add-ons that would stop loading once these steps have put a Triton in."""
    triton = next((step.version for step in steps if step.name == TRITON), None)
    return [
        Step(
            Action.INSTALL_WHEEL,
            Part.TRITON,
            clash.package,
            clash.mended_version,
            _("Replace {name} with version {version}").format(name=clash.package, version=clash.mended_version),
            clash_warning(clash.package),
            clash.mended.size,
            clash.mended,
            own_version(machine, clash.package),
        )
        for clash in rules.triton_clashes
        if machine.platform == "win_amd64" and clash.bites(machine.packages.get(clash.package), triton)
    ]


def clash_warning(package: str) -> str:
    text = _("Your {name} stops loading once this Triton is there, and so would the nodes that use it.")
    return text.format(name=package)
