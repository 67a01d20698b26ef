"""Holds one of ComfyUI's samplings to its allowance: which passes are made, and with what tolerance."""

import bisect
import contextlib
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import comfy.model_patcher
import comfy.model_sampling
import comfy.patcher_extension
import torch

from sageup_node.dial.budget import ALLOWANCE, Allowance
from sageup_node.dial.forecast import Forecaster, Step
from sageup_node.model_choice import TOLERANCE
from sageup_protocol.jobs import LeverUse

_Wrappers = comfy.patcher_extension.WrappersMP
_SKIPS_PASSES = re.compile(r"(?<!kv)(?<!kv_)(?<!prefix_)cache|spectrum|taylor", re.IGNORECASE)
_AFTER_CFG = "sampler_post_cfg_function"
_EARLY = 0.2
_FEWEST_STEPS = 5
"""Three passes come before the first forecast, and the last step of so few is a leap."""
_UNFORESEEABLE = re.compile("adaptive|lms|ipndm|deis|sa_solver")
"""The first would take a forecast's smoothness for its own accuracy. The others blow a small miss up."""
_STEADY = re.compile("dpmpp_2m|res_multistep|gradient_estimation")
_SHARE_FOR_UNSTEADY = 0.5
"""Those look back one output. The others take differences of more, or of closer ones, which magnifies a miss."""
_MILD_CFG = 2
"""Beyond Euler, the allowed error shrinks as guidance grows past this, since a small miss may then tip the scene."""
_BELOW = 1 - 1e-4


class Stepping:
    """`after_pass` may add to the levers that the allowance has in use."""

    def __init__(
        self, guider: Any, latent: Any, allowance: Allowance, levers: set[str], after_pass: Callable[[], None]
    ) -> None:
        self._guider, self._allowance, self._levers, self._after_pass = guider, allowance, levers, after_pass
        self._parts = [math.prod(part.shape[1:]) for part in latent.unbind()] if latent.is_nested else []
        self.calls = 0
        self._obstacle = "own-cache" if has_own_cache(guider) else ""
        self._forecaster: Forecaster | None = None
        self._pass_seconds: list[float] = []
        self._sigmas = torch.empty(0)
        self._levels: list[float] = []
        """The sigmas, rising."""
        self._mask: torch.Tensor | None = None
        self._steps, self._early_above, self._longest_gap, self._share = 0.0, 0.0, math.inf, 1.0

    @property
    def skipped(self) -> int:
        return self._forecaster.skipped if self._forecaster else 0

    @property
    def saved_seconds(self) -> float:
        """By the middle pass, since the first may load the model."""
        return self.skipped * statistics.median(self._pass_seconds) if self.skipped else 0.0

    def forecast_use(self) -> LeverUse:
        if self.skipped:
            return LeverUse("forecast", done=self.skipped, of=self.calls)
        has_strayed = self._forecaster and 3 * self._forecaster.strayed > self.calls
        return LeverUse("forecast", self._obstacle or ("irregular" if has_strayed else "spoils"))

    @contextlib.contextmanager
    def switched_on(self) -> Iterator[None]:
        theirs = self._guider.model_options
        self._guider.model_options = ours = comfy.model_patcher.create_model_options_clone(theirs)
        ours.setdefault("transformer_options", {})[ALLOWANCE] = self._allowance
        for kind, wrapper in ((_Wrappers.SAMPLER_SAMPLE, self._sample), (_Wrappers.PREDICT_NOISE, self._predict)):
            comfy.patcher_extension.add_wrapper_with_key(kind, "sageup", wrapper, ours, is_model_options=True)
        try:
            yield
        finally:
            self._guider.model_options = theirs

    def _sample(
        self, executor: Any, guider: Any, sigmas: Any, extra: Any, callback: Any, *rest: Any, **more: Any
    ) -> Any:
        if not self._allowance.budget:
            return executor(guider, sigmas, extra, callback, *rest, **more)
        schedule = guider.inner_model.model_sampling
        self._sigmas, self._levels = sigmas, sorted(sigmas.tolist())
        self._mask = rest[2] if len(rest) > 2 else more.get("denoise_mask")
        self._early_above = float(schedule.percent_to_sigma(_EARLY)) / _BELOW
        covered = (schedule.sigmas >= self._levels[0]) & (schedule.sigmas <= self._levels[-1])
        self._steps = (len(sigmas) - 1) / max(float(covered.float().mean()), 0.01)  # as if it ran from end to end
        sampler = getattr(getattr(executor.class_obj, "sampler_function", None), "__name__", "")
        is_euler = "euler" in sampler
        self._longest_gap = self._allowance.longest_gap(self._steps, is_euler=is_euler)
        if not is_euler:
            self._share = 1.0 if _STEADY.search(sampler) else _SHARE_FOR_UNSTEADY
            self._share *= _MILD_CFG / max(getattr(guider, "cfg", 1), _MILD_CFG)
        self._obstacle = self._obstacle or _obstacle_in(sampler, len(sigmas) - 1)
        if self._obstacle or "forecast" not in self._levers:
            return executor(guider, sigmas, extra, callback, *rest, **more)
        is_flow = isinstance(schedule, comfy.model_sampling.CONST) or float(schedule.sigma_max) <= 1
        self._forecaster = forecaster = Forecaster(is_flow=is_flow, parts=self._parts)

        def show(step: int, denoised: Any, x: Any, steps: int) -> Any:
            """Previews come from here, and so does the denoised output of the custom samplers."""
            if (offset := forecaster.offset()) is not None:
                denoised, x = denoised + offset, x + offset
            return callback(step, denoised, x, steps)

        samples = executor(guider, sigmas, extra, callback and show, *rest, **more)
        offset = forecaster.offset()
        return samples if offset is None else samples + schedule.inverse_noise_scaling(sigmas[-1], offset)

    def _predict(self, executor: Any, x: Any, timestep: Any, options: dict[str, Any], *rest: Any) -> Any:
        self.calls += 1
        if not self._allowance.budget:
            return executor(x, timestep, options, *rest)
        sigma = float(timestep.max())
        if "sparse" in self._levers:
            tolerance = self._allowance.tolerance(is_early=sigma > self._early_above)
            options = options | {"transformer_options": options.get("transformer_options", {}) | {TOLERANCE: tolerance}}

        def model(latent: torch.Tensor) -> Any:
            denoised = executor(latent, timestep, options, *rest)
            self._after_pass()
            return denoised

        if len(options.get(_AFTER_CFG, ())) > len(self._guider.model_options.get(_AFTER_CFG, ())):
            self._obstacle = "irregular"  # as with CFG++, the sampler looks at each prompt's own output
        if self._forecaster is None or self._obstacle:
            return model(x)
        skipped, began = self.skipped, time.perf_counter()
        denoised = self._forecaster.denoise(self._step(x, timestep, sigma, options), model)
        if self.skipped == skipped:  # the forecaster reads its result, and so has waited for the card
            self._pass_seconds.append(time.perf_counter() - began)
        return denoised

    def _step(self, x: torch.Tensor, timestep: Any, sigma: float, options: dict[str, Any]) -> Step:
        below = max(0, bisect.bisect_left(self._levels, sigma * _BELOW) - 1)
        next_sigma, mask, conds = min(sigma, self._levels[below]), self._mask, self._guider.conds
        if mask is not None and (moving := options.get("denoise_mask_function")):
            mask = moving(timestep, mask, extra_options={"model": self._guider, "sigmas": self._sigmas})
        active = _active(conds, sigma)
        return Step(
            x,
            sigma,
            next_sigma,
            self._share * self._allowance.gap_error(self._steps),
            conditions=(x.shape, getattr(self._guider, "cfg", None), active),
            is_before_change=below > 0 and active != _active(conds, next_sigma),
            is_last=below == 0,
            mask=mask,
            longest_gap=self._longest_gap,
        )


def _obstacle_in(sampler: str, steps: int) -> str:
    if _UNFORESEEABLE.search(sampler):
        return "irregular"
    return "few-steps" if steps < _FEWEST_STEPS else ""


def _active(conds: dict[str, Any], sigma: float) -> list[Any]:
    """Which prompts, ControlNets and keyframes of hook LoRAs hold at this sigma. Where that changes, outputs jump."""

    def holds(cond: dict[str, Any]) -> list[bool]:
        ranges, control = [(cond.get("timestep_start"), cond.get("timestep_end"))], cond.get("control")
        while control is not None:
            ranges.append(getattr(control, "timestep_range", None) or (None, None))
            control = getattr(control, "previous_controlnet", None)
        for hook in getattr(cond.get("hooks"), "hooks", ()):
            ranges += [(frame.start_t, None) for frame in hook.hook_keyframe.keyframes]
        return [bool((start is None or sigma <= start) and (end is None or sigma >= end)) for start, end in ranges]

    return [[holds(cond) for cond in group or ()] for group in conds.values()]


def has_own_cache(guider: Any) -> bool:
    """Whether a node skips passes already. Such nodes name themselves in what they add to the model."""
    patcher, options = guider.model_patcher, guider.model_options
    patches = (options.get("model_function_wrapper"), *patcher.object_patches.values())
    names = [
        *options.get("transformer_options", {}),
        *(key for keyed in patcher.wrappers.values() for key in keyed),
        *(_own_name(getattr(patch, "__module__", None) or "") for patch in patches),
    ]
    return any(_SKIPS_PASSES.search(str(name)) for name in names)


def _own_name(module: str) -> str:
    """ComfyUI names the modules of packs and of its own extras after their whole path."""
    return re.split(r"custom_nodes|comfy_extras|[\\/](?=[^\\/]*$)", module, maxsplit=1)[-1]
