"""One queued workflow from start to end: the settings that hold for it, and what is said of it afterwards."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import state

OVERRIDE = "optimized_attention_override"
CHOICE = "sageup_attention"
"""Where the graph node leaves its choice, in a model's transformer options."""

_EXPLANATIONS = {
    "off": "SageUp is switched off",
    "no-kernels": "SageUp's kernels are missing; install again in SageUp",
    "own-override": "another node in the workflow chooses the attention",
    "checkpoint": "the model file names its own attention",
    "no-model": "no model ran through ComfyUI's sampler: the result was cached, or a node pack runs its own model",
    "no-calls": "this model does not let nodes replace its attention",
    "no-gpu": "the model is not on an NVIDIA card",
    "no-profile": "the card has not been tested; run the test in SageUp",
    "stale-profile": "PyTorch, the driver or the card has changed since the test; open SageUp, which offers the repair",
    "fastest": "nothing was faster",
    "unmeasured": "not a kind of call that was measured",
    "query-mask": "a mask that no backend was proved on",
    "exact": "exact attention was asked for",
    "restricted": "the faster backend is not among those allowed",
    "failed-check": "the faster backend failed the test for such calls",
    "raised": "the faster backend raised an error",
    "wrong": "the faster backend gave a wrong result",
    "non-finite": "the faster backend gave NaN",
    "crashed": "the faster backend once crashed ComfyUI",
    "out-of-memory": "the faster backend ran out of memory",
    "graph-capture": "a CUDA graph was being recorded",
    "training": "gradients were needed",
}

log = logging.getLogger("sageup")


class Runs:
    def __init__(self) -> None:
        self._folder = state.folder()
        self._router: Any = None
        self._policy: Any = None
        self._enabled: bool | None = None
        self._idle_because = "no-model"
        self._passes: Counter[str] = Counter()
        self._names_own_kernel: dict[int, bool] = {}

    def begin(self, asked: Mapping[str, Any]) -> None:
        """`asked` comes from a comparison, which chooses for itself."""
        settings = state.read_settings(self._folder)
        enabled = bool(asked.get("enabled", settings.enabled))
        if self._enabled not in (None, enabled) and "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # ComfyUI's compiled models would not notice that the hook came or went
        self._enabled, self._policy = enabled, None
        self._passes, self._names_own_kernel = Counter(), {}
        self._idle_because = "no-kernels" if enabled else "off"
        if enabled:
            from comfy.ldm.modules.attention import attention_pytorch

            from sageup_kernels.router import Policy, Router

            self._router = self._router or Router(self._folder, attention_pytorch)
            self._router.begin_run()
            allowed = frozenset(asked.get("backends") or ()) or state.allowed_backends()
            self._policy, self._idle_because = Policy(settings.quality, allowed), "no-model"

    def sampling(self, sample: Callable[[], Any]) -> Any:
        return self._router.run_sampler(sample) if self._policy else sample()

    def model_pass(self, model: Any, options: dict[str, Any], run: Callable[[dict[str, Any]], Any]) -> Any:
        if self._policy is None:
            return run(options)
        choice = options.get(CHOICE, {})
        if OVERRIDE in options or (not choice and self._has_own_kernel(model)):
            self._passes["own-override" if OVERRIDE in options else "checkpoint"] += 1
            return run(options)
        self._passes["routed"] += 1
        policy = self._policy._replace(**choice) if choice else self._policy
        return self._router.run_pass(lambda: run({**options, OVERRIDE: self._router.override}), policy)

    def end(self, *, remember: bool) -> dict[str, Any]:
        served = self._router.counts() if self._policy else []
        notes = [reason for reason in self._passes if reason != "routed"]
        if not served and not notes:
            notes = ["no-calls" if self._passes else self._idle_because]
        run = {"time": time.time(), "served": served, "notes": notes}
        if remember:
            state.write_last_run(self._folder, run)
        log.info("[SageUp] %s", _summary(served, notes))
        return run

    def expect_to_be_ended(self) -> None:
        if self._router:
            self._router.evidence.expect_to_be_ended()

    def _has_own_kernel(self, model: Any) -> bool:
        """An override would outrank a checkpoint's choice without ever being told of it."""
        if id(model) not in self._names_own_kernel:
            self._names_own_kernel[id(model)] = any(
                type(module).__name__ == "ComfyAttention" and getattr(module, "function", None) is not None
                for module in model.modules()
            )
        return self._names_own_kernel[id(model)]


def _summary(served: list[dict[str, Any]], notes: list[str]) -> str:
    parts = [
        f"{row['backend']} {row['calls']}"
        + (f" ({_EXPLANATIONS.get(row['reason'], row['reason'])})" if row["reason"] else "")
        for row in served
    ]
    counts = f"Attention calls: {', '.join(parts)}." if parts else "No attention calls went through SageUp."
    return " ".join([counts, *(f"Note: {_EXPLANATIONS[note]}." for note in notes)])
