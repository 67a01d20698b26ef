"""Plans against the curated index, with fixed bundled parts."""

from app.catalog.index import curated_index
from app.core.plan import Artifact, Origin
from app.resolver import Wishes
from app.resolver.resolve import resolve
from app.resolver.wishes import Bundled, OwnWheel

KERNELS, STAND_IN = "sageup-kernels", "sageup-sageattention"
BUNDLED = Bundled(
    *(OwnWheel(name, "1.0", Artifact(name, Origin.BUNDLED, size=1)) for name in (KERNELS, STAND_IN)), "1.0"
)


def plan_for(machine, **wishes):
    return resolve(machine, curated_index(), Wishes(**wishes), BUNDLED)


def versions(plan):
    """Name to the version that the plan installs; None for a removal."""
    return {step.name: step.version for step in plan.steps}
