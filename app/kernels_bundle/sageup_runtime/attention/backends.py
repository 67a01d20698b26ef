"""Every attention backend behind one signature, for the probes and the router."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from sageup_kernels.errors import UnsupportedCall
from sageup_kernels.jit.card import card
from sageup_kernels.jit.spec import WGMMA_ARCH
from sageup_kernels.ops.attention.api import attention
from sageup_kernels.ops.attention.variants import WGMMA_HEAD_DIMS
from sageup_protocol.backends import BACKENDS
from sageup_runtime.checks import Unavailable

Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, "torch.Tensor | None", "float | None"], torch.Tensor]
"""(q, k, v, mask, scale), with tensors and result as (batch, heads, length, dim). Raises for a call it cannot serve."""

EXACT = frozenset(name for name, backend in BACKENDS.items() if not backend.quantises)
"""The backends that do not quantise."""


def load(name: str) -> Attend:
    """Imports the backend with this name in the table, and returns its function."""
    return _LOADERS[name]()


def _as_comfyui_calls_it() -> Attend:
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    ordered = {"set_priority": True} if "set_priority" in inspect.signature(sdpa_kernel).parameters else {}

    def attend(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> Any:
        with sdpa_kernel(kernels, **ordered):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, attn_mask=mask, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
            )

    return attend


def _one_of_pytorchs(kernel: str) -> Attend:
    """Sets torch's switches directly, since `sdpa_kernel` takes the host longer than a short call takes the card."""
    cuda = torch.backends.cuda
    switches = [
        (getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp"), name == kernel)
        for name in ("flash", "cudnn", "mem_efficient", "math")
    ]

    def attend(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> Any:
        changed = [(enable, wanted) for is_enabled, enable, wanted in switches if is_enabled() != wanted]
        for enable, wanted in changed:
            enable(wanted)
        try:
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, attn_mask=mask, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
            )
        finally:
            for enable, wanted in changed:
                enable(not wanted)

    return attend


def _kitchen() -> Attend:
    try:
        import comfy_kitchen
    except ModuleNotFoundError as error:
        raise Unavailable("comfy-kitchen is not installed.") from error
    if not hasattr(comfy_kitchen, "int8_attention_is_available") or not comfy_kitchen.int8_attention_is_available():
        raise Unavailable("This comfy-kitchen has no INT8 attention for this card.")
    return lambda q, k, v, mask, scale: comfy_kitchen.int8_attention(q, k, v, scale=scale, attn_mask=mask)


def _sage() -> Attend:
    from sageattention import sageattn

    # Version 1, the only one with this parameter, subtracts K's mean in place.
    alters_k = "smooth_k" in inspect.signature(sageattn).parameters

    def attend(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> Any:
        # The mask is handed on so that the probes can see whether this build honours it.
        return sageattn(q, k.clone() if alters_k else k, v, tensor_layout="HND", sm_scale=scale, attn_mask=mask)

    return attend


def _sage_fp16() -> Attend:
    import sageattention

    kernel = getattr(sageattention, "sageattn_qk_int8_pv_fp16_cuda", None)
    if kernel is None or "pv_accum_dtype" not in inspect.signature(kernel).parameters:
        raise Unavailable("This SageAttention has no such kernel.")

    def attend(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> Any:
        if mask is not None:
            raise UnsupportedCall("This kernel takes no mask.")
        return kernel(q, k, v, tensor_layout="HND", sm_scale=scale, pv_accum_dtype="fp16+fp32")

    return attend


def _sage3() -> Attend:
    import sageattn3

    if getattr(sageattn3, "SAGEUP_SHIM", False):
        raise Unavailable("SageAttention 3 is not installed.")

    def attend(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> Any:
        if mask is not None or scale not in (None, q.shape[3] ** -0.5) or q.shape[1] != k.shape[1]:
            raise UnsupportedCall("SageAttention 3 takes no mask, scale or grouped heads.")
        return sageattn3.sageattn3_blackwell(q, k.clone(), v, is_causal=False)  # it subtracts K's mean in place

    return attend


def _own_mma() -> Attend:
    try:
        card(torch.cuda.current_device())
    except UnsupportedCall as error:
        raise Unavailable(str(error)) from error
    return lambda q, k, v, mask, scale: attention(q, k, v, mask=mask, scale=scale, family="mma")


def _own_wgmma() -> Attend:
    if torch.cuda.get_device_capability() != divmod(WGMMA_ARCH, 10):
        raise Unavailable("It is made for H100 and H200 cards.")

    def attend(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> Any:
        if q.shape[3] not in WGMMA_HEAD_DIMS:  # or the other family would be measured under this name
            raise UnsupportedCall(f"The wgmma family has no head dim {q.shape[3]}.")
        return attention(q, k, v, mask=mask, scale=scale, family="wgmma")

    return attend


_LOADERS: dict[str, Callable[[], Attend]] = {
    "pytorch": _as_comfyui_calls_it,
    "sdpa-flash": partial(_one_of_pytorchs, "flash"),
    "sdpa-cudnn": partial(_one_of_pytorchs, "cudnn"),
    "sdpa-efficient": partial(_one_of_pytorchs, "mem_efficient"),
    "comfy-kitchen": _kitchen,
    "sageattention": _sage,
    "sageattention-fp16": _sage_fp16,
    "sageattn3": _sage3,
    "sageup-mma": _own_mma,
    "sageup-wgmma": _own_wgmma,
}
