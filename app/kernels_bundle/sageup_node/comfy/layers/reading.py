"""Reads ComfyUI's patches of a weight, and its quantised tensors."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from sageup_kernels.ops.weights.api import MOST_LORAS
from sageup_kernels.ops.weights.formats import ROTATION_GROUP, TORCH_FORMATS, Lora, Stored

_LAYOUTS = {"TensorWiseINT8Layout", "TensorCoreFP8Layout", "TensorCoreFP8E4M3Layout", "TensorCoreFP8E5M2Layout"}


def loras_of(patches: Sequence[Any], rows: int, columns: int) -> list[Lora] | None:
    """None unless every patch is a plain LoRA that fills its slice of the weight."""
    loras = []
    for strength, adapter, weight_strength, offset, function in patches:
        if type(adapter).__name__ != "LoRAAdapter" or weight_strength != 1 or function is not None:
            return None
        up, down, alpha, *extras = adapter.weights
        size, first = [rows, columns], [0, 0]
        if offset is not None:
            first[offset[0]], size[offset[0]] = offset[1:]
        if any(extra is not None for extra in extras) or [*up.shape[:-1], *down.shape[1:]] != size:
            return None
        loras.append(Lora(up, down, strength * (1 if alpha is None else alpha / len(down)), *first))
    return loras if len(loras) <= MOST_LORAS else None


def identity(patches: Sequence[Any]) -> Hashable:
    """Of plain LoRAs, whatever their strengths. ComfyUI wraps the same factors anew when a strength changes."""
    return tuple([(id(adapter.weights[0]), offset) for _, adapter, _, offset, _ in patches])


def is_quantised(weight: torch.Tensor) -> bool:
    return hasattr(weight, "_qdata")


def stored_of(weight: Any) -> Stored | None:
    """Of a plain tensor or of one of comfy-kitchen's, if we know its format."""
    if not is_quantised(weight):
        is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.dtype in TORCH_FORMATS
        return Stored(weight, TORCH_FORMATS[weight.dtype], *weight.shape) if is_plain and weight.dim() == 2 else None
    data, about = weight._qdata, weight._params
    rotated = getattr(about, "convrot", False)
    is_odd = getattr(about, "transposed", False) or (rotated and about.convrot_groupsize != ROTATION_GROUP)
    if weight._layout_cls not in _LAYOUTS or is_odd or data.dim() != 2 or data.dtype not in TORCH_FORMATS:
        return None
    return Stored(data, TORCH_FORMATS[data.dtype], data.shape[0], data.shape[1], about.scale.to(data.device), rotated)
