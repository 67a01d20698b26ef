"""Says from a workflow's graph alone whether it can be tuned, and about how long that takes."""

import re
from dataclasses import dataclass
from pathlib import PureWindowsPath

from app.core.errors import SageUpError
from app.core.i18n import _
from app.workflow.graph import TestGraph
from app.workflow.pace import total_steps
from app.workflow.refusals import MODEL_SUFFIXES

_JUDGED = frozenset({"IMAGE", "VIDEO", "LATENT", "AUDIO", "*"})
_USUAL_STEPS = 20
_CALLS_TWICE = re.compile(r"heun|dpm_2|_2s|dpmpp_sde|seeds_|pece")
# What google/ddpm-cifar10-32 needs: 10 passes for 30 dB, and twice as many for each 14 dB more.
_PASSES, _AT_DB, _DB_PER_DOUBLING = 10, 30, 14
_REPLAYS, _WITHOUT_FORECAST = 0.3, 0.7


@dataclass(frozen=True)
class TuningPlan:
    graph: TestGraph
    steps: int | None
    """Of all samplers together, where the graph shows them."""
    loras: tuple[str, ...]
    calls_per_step: int

    def later_runs(self, min_psnr: float, steps: int | None, *, on_card: bool) -> float:
        """What is expected to follow the reference run, in runs of the untuned job."""
        passes = _PASSES * 2 ** ((min_psnr - _AT_DB) / _DB_PER_DOUBLING)
        share = passes / (self.calls_per_step * (steps or self.steps or _USUAL_STEPS))
        if share < 1.2:
            return on_card * _REPLAYS + min(2 * share, 1.35)
        return on_card * (_REPLAYS + _WITHOUT_FORECAST)


def plan_tuning(graph: TestGraph) -> TuningPlan:
    """Raises `SageUpError` with the reason for a workflow that cannot be tuned."""
    if not graph.samplers and graph.paid:
        what = _("This workflow runs on an online service, so there is nothing on your PC to make faster.")
        raise SageUpError(what, _("Choose a workflow that uses a model on this PC."))
    if not graph.samplers:
        raise no_sampler()
    if not graph.result_types & _JUDGED:
        raise cannot_judge()
    files = (
        value
        for node in graph.nodes.values()
        for name, value in node["inputs"].items()
        if "lora" in name.lower() and isinstance(value, str) and value.lower().endswith(MODEL_SUFFIXES)
    )
    loras = tuple(dict.fromkeys(PureWindowsPath(file).stem for file in files))
    names = (str(node["inputs"].get("sampler_name")) for node in graph.nodes.values())
    return TuningPlan(graph, total_steps(graph), loras, 2 if any(map(_CALLS_TWICE.search, names)) else 1)


def no_sampler() -> SageUpError:
    what = _("This workflow takes no steps with ComfyUI's own samplers, and only those can be tuned.")
    return SageUpError(what, _("Choose a workflow with a KSampler or a custom sampler node."))


def cannot_judge() -> SageUpError:
    what = _("This workflow's result is not a picture, a video or a sound, so SageUp cannot judge how alike it stays.")
    return SageUpError(what, _("Choose another workflow."))
