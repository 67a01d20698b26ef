"""The functions themselves. Options that only choose among SageAttention's own kernels are accepted and ignored."""

from itertools import pairwise

import torch

from sageup_kernels import UnsupportedCall, attention


def sageattn(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    sm_scale: float | None = None,
    return_lse: bool = False,
    *,
    attn_mask: torch.Tensor | None = None,  # ComfyUI hands masks only to a parameter of this name
    **options: object,
) -> torch.Tensor:
    if return_lse or options.get("dropout_p"):
        raise UnsupportedCall("SageUp's stand-in for SageAttention has neither return_lse nor dropout.")
    return attention(q, k, v, mask=attn_mask, scale=sm_scale, is_causal=is_causal, layout=tensor_layout).contiguous()


def _named_kernel(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    tensor_layout: str = "HND",
    *,
    is_causal: bool = False,
    sm_scale: float | None = None,
    return_lse: bool = False,
    attn_mask: torch.Tensor | None = None,
    **options: object,
) -> torch.Tensor:
    """These differ among themselves in the order of their later parameters, so those must be named."""
    return sageattn(q, k, v, tensor_layout, is_causal, sm_scale, return_lse, attn_mask=attn_mask, **options)


sageattn_qk_int8_pv_fp16_triton = sageattn_qk_int8_pv_fp16_cuda = _named_kernel
sageattn_qk_int8_pv_fp8_cuda = sageattn_qk_int8_pv_fp8_cuda_sm90 = _named_kernel


def sageattn_varlen(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    is_causal: bool = False,
    sm_scale: float | None = None,
    **options: object,
) -> torch.Tensor:
    """Sequences laid end to end as (tokens, heads, dim), with their boundaries in `cu_seqlens`."""
    out = q.new_zeros(q.shape)
    for queries, keys in zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True):
        rows, columns = slice(*queries), slice(*keys)
        out[rows] = sageattn(q[None, rows], k[None, columns], v[None, columns], "NHD", is_causal, sm_scale)[0]
    return out
