"""Gives a layer its weights, if our kernel is faster on this card and has given that layer what ComfyUI gives it."""

import collections
import logging
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from sageup_kernels import UnsupportedCall
from sageup_kernels.ops.weights.api import quantise, unpack
from sageup_kernels.ops.weights.formats import Format, Lora, Stored
from sageup_protocol.profile import Profile
from sageup_runtime.checks import first_line, is_out_of_memory, is_recording
from sageup_runtime.operations.operation import ShapeKey
from sageup_runtime.operations.weights import OPERATION, OURS, form_of
from sageup_runtime.weights.loras import PinnedLoras

log = logging.getLogger("sageup")

_AGREEMENT = 0.01  # ComfyUI rounds to bf16 up to three times
_AGREEMENT_IN = {Format.I8: 0.05, Format.E4M3: 0.06, Format.E5M2: 0.12}


class LayerWeights(NamedTuple):
    """What a layer's product is to be made with."""

    layer: Any
    stored: Stored
    loras: Sequence[Lora]
    patches: Hashable
    """Differs when the layer has other LoRAs, which are then checked anew."""
    theirs: Callable[[], torch.Tensor]
    """ComfyUI's own unpacking and merge, into a tensor of its own."""


_verdicts: "weakref.WeakKeyDictionary[Any, dict[Hashable, tuple[Hashable, str]]]" = weakref.WeakKeyDictionary()
"""For each layer and wanted result: what was last checked, and the obstacle that this showed, if any."""


class WeightServer:
    """For one job. Its methods give None for a layer that is left to ComfyUI."""

    def __init__(self, profile: Profile, pinned: PinnedLoras) -> None:
        self._profile, self._pinned = profile, pinned
        self.scales: dict[Hashable, torch.Tensor | None] = {}
        """Those of layers that are quantised again at every pass. They hold until the node ends."""
        self.served: dict[int, bool] = {}
        """By the id of each layer that asked."""
        self.obstacle = ""
        """Why a layer that our kernel could not serve was left to ComfyUI."""
        self._work: collections.Counter[str] = collections.Counter()
        self._is_faster = lru_cache(lambda form: OURS in OPERATION.ranking(profile, ShapeKey(form, 1)))

    def unpacked(self, weights: LayerWeights, dtype: torch.dtype) -> torch.Tensor | None:
        return self._serve(weights, dtype, lambda loras: unpack(weights.stored, dtype, loras))

    def in_own_format(self, weights: LayerWeights, seed: int) -> Stored | None:
        stored = weights.stored
        scaling: Any = "none" if stored.scale is None else "whole" if stored.scale.numel() == 1 else "rows"

        def make(loras: list[Lora]) -> Stored:
            key = (id(weights.layer), weights.patches, *[lora.scale for lora in loras])
            options = {"scaling": scaling, "rotated": stored.rotated}
            result = quantise(stored, stored.data.dtype, loras, **options, seed=seed, scale=self.scales.get(key))
            self.scales[key] = result.scale
            return result

        result: Stored | None = self._serve(weights, "own format", make)
        return result

    def loras_on_card(self, weights: LayerWeights) -> list[Lora]:
        return [self._pinned.on(weights.stored.data.device, lora) for lora in weights.loras]

    def saved_seconds(self) -> float:
        return sum(OPERATION.saved_ms(self._profile, ShapeKey(*each), OURS) for each in self._work.items()) / 1000

    def _serve(self, weights: LayerWeights, wanted: Hashable, make: Callable[[list[Lora]], Any]) -> Any:
        stored, form = weights.stored, form_of(weights.stored, weights.loras)
        self.served[id(weights.layer)] = False
        verdicts = _verdicts.setdefault(weights.layer, {})
        checked, obstacle = verdicts.get(wanted, (None, ""))
        is_new = checked != (form, weights.patches)
        if obstacle and not is_new:
            self.obstacle = obstacle
            return None
        if not self._is_faster(form) or (is_new and is_recording(stored.data)):
            return None
        try:
            theirs = weights.theirs() if is_new else None
            result = make(self.loras_on_card(weights))
            if theirs is not None:
                _require_agreement(result, theirs)
                verdicts[wanted] = (form, weights.patches), ""
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if not self.obstacle:
                log.info("[SageUp] A layer's weights are left to ComfyUI: %s", first_line(error))
            self.obstacle = "model-kind" if isinstance(error, UnsupportedCall) else "fault"
            verdicts[wanted] = (form, weights.patches), self.obstacle
            return None
        self.served[id(weights.layer)] = True
        self._work[form] += stored.rows * stored.columns
        return result


def _require_agreement(ours: torch.Tensor | Stored, theirs: torch.Tensor) -> None:
    limit = _AGREEMENT
    if isinstance(ours, Stored):
        limit, ours = _AGREEMENT_IN[ours.format], unpack(ours, theirs.dtype)
    size = torch.linalg.vector_norm(theirs, dtype=torch.float32)
    error = torch.linalg.vector_norm(theirs.sub_(ours), dtype=torch.float32)
    if not error <= limit * size:
        raise ArithmeticError(f"ours differ from ComfyUI's by {float(error / size):.3f}")
