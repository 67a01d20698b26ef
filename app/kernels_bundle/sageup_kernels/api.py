"""The entry point, for eager code and for torch.compile."""

from functools import lru_cache
from typing import Optional

import torch

from .card import card
from .errors import UnsupportedCall
from .planning import Request, form_of, plan
from .schedule import Schedule


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    mask: torch.Tensor | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    layout: str = "HND",
    family: str | None = None,
) -> torch.Tensor:
    """INT8 attention with the meaning of PyTorch's `scaled_dot_product_attention`. Runs our kernel or raises.

    `layout` is "HND" for (batch, heads, length, dim) or "NHD" for (batch, length, heads, dim), and the result has
    the same one. K and V may have fewer heads than Q. `mask` is boolean (True attends) or additive, and broadcasts
    to (batch, heads, queries, keys) in either layout. `family` is "mma" or "wgmma"; None picks the best for the card.
    Calls that the wgmma family does not cover go to the mma family.
    """
    if layout not in ("HND", "NHD"):
        raise UnsupportedCall(f'layout must be "HND" or "NHD", not {layout!r}.')
    if not q.dim() == k.dim() == v.dim() == 4:
        raise UnsupportedCall("q, k and v must each have four dimensions.")
    if not q.is_cuda:
        raise UnsupportedCall(f"The kernels run on an NVIDIA card, and q is on {q.device}.")
    if torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        raise UnsupportedCall("The kernels have no backward pass. Call them under torch.no_grad().")
    heads_first = layout == "HND"
    # The operator's dispatch costs more than our launches, so eager calls go round it.
    run = _operator if torch.compiler.is_compiling() else _run
    out = run(q, k, v, mask, scale, bool(is_causal), heads_first, family)
    return out.transpose(1, 2) if heads_first else out


def forget_schedules() -> None:
    """For after tuning."""
    _schedule.cache_clear()


@lru_cache(maxsize=512)
def _schedule(request: Request) -> Schedule:
    return plan(card(request.q.device_index), request)


def _run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: Optional[torch.Tensor],  # noqa: UP045 (older torch cannot read a schema from `X | None`)
    scale: Optional[float],  # noqa: UP045
    causal: bool,
    heads_first: bool,
    family: Optional[str],  # noqa: UP045
) -> torch.Tensor:
    if q.numel() == 0 or k.numel() == 0:
        return _empty_result(q, heads_first).zero_()
    mask_form = None if mask is None else form_of(mask)
    request = Request(form_of(q), form_of(k), form_of(v), mask_form, scale, causal, heads_first, family)
    return _schedule(request).run(q, k, v, mask)


def _empty_result(q: torch.Tensor, heads_first: bool) -> torch.Tensor:
    return q.new_empty((q.transpose(1, 2) if heads_first else q).shape)


_operator = torch.library.custom_op("sageup::attention", _run, mutates_args=(), device_types="cuda")
_operator.register_fake(lambda q, k, v, mask, scale, causal, heads_first, family: _empty_result(q, heads_first))
