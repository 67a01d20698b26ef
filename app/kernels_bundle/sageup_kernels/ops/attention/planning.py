"""Checks a call's tensors and chooses the kernel variant for them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from ...errors import UnsupportedCall
from ...jit.card import Card
from ...jit.spec import FLOAT_TYPES, WGMMA_ARCH, Type
from ...jit.tilings import chosen
from .schedule import Problem, Schedule
from .sparse_schedule import MOST_KEYS, SparseSchedule
from .variants import (
    FAMILIES,
    LARGEST_HEAD_DIM,
    SPARSE_HEAD_DIMS,
    WGMMA_HEAD_DIMS,
    Tiling,
    Variant,
    race_name,
    sparse_tiling,
    tilings,
)

_TYPES = {torch.bool: Type.BOOL, **FLOAT_TYPES}
_SIZES = {Type.BOOL: 1, Type.HALF: 2, Type.BFLOAT: 2, Type.FLOAT: 4}


class Form(NamedTuple):
    """All about a tensor that planning depends on."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    device_index: int
    aligned: bool


class Request(NamedTuple):
    q: Form
    k: Form
    v: Form
    mask: Form | None
    scale: float | None
    causal: bool
    heads_first: bool
    family: str | None


def form_of(tensor: torch.Tensor) -> Form:
    return Form(tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), tensor.data_ptr() % 16 == 0)


def plan(card: Card, request: Request, tiling: Tiling | None = None) -> Schedule:
    return Schedule(card, *_examine(card, request, tiling))


def plan_sparse(card: Card, request: Request, share: float | None = None) -> SparseSchedule | None:
    """None for a kind of call that only the dense kernels serve."""
    variant, problem = _examine(card, request, None)
    too_long = max(problem.q_len, problem.kv_len) > MOST_KEYS
    if variant.head_dim not in SPARSE_HEAD_DIMS or variant.row_mask != Type.NONE or too_long:
        return None
    tiling = sparse_tiling(variant.tiling.family, card.arch, variant.head_dim)
    return SparseSchedule(card, replace(variant, tiling=tiling, sparse=True), problem, share)


def chosen_tiling(card: Card, family: str, head_dim: int) -> Tiling:
    return chosen(card, race_name(family, head_dim), tilings(family, card.arch, head_dim))


def _examine(card: Card, request: Request, tiling: Tiling | None) -> tuple[Variant, Problem]:
    q, k, v = (form if request.heads_first else _heads_first(form) for form in request[:3])
    element = _check_inputs(q, k, v)
    batch, heads, q_len, head_dim = q.shape
    kv_heads, kv_len = k.shape[1:3]
    strides = [_byte_strides(form, (batch, *form.shape[1:])) for form in (q, k, v)]
    aligned = all(
        form.aligned and steps[3] == _SIZES[element] and not any(step % 16 for step in steps[:3])
        for form, steps in zip((q, k, v), strides, strict=True)
    )

    key_mask = row_mask = Type.NONE
    mask_strides: tuple[int, ...] = (0, 0, 0, 0)
    if request.mask is not None:
        if request.mask.dtype not in _TYPES or request.mask.device_index != q.device_index:
            raise UnsupportedCall("A mask must be bool, fp16, bf16 or fp32, and on the same card as q.")
        mask_strides = _byte_strides(request.mask, (batch, heads, q_len, kv_len))
        if mask_strides[2] == 0 and (mask_strides[1] == 0 or heads == kv_heads):
            key_mask = _TYPES[request.mask.dtype]
        else:
            row_mask = _TYPES[request.mask.dtype]

    suits_wgmma = head_dim in WGMMA_HEAD_DIMS and row_mask == Type.NONE and not request.causal
    tiling = tiling or chosen_tiling(card, _family(card, request.family, suits_wgmma), head_dim)
    scale = 1 / math.sqrt(head_dim) if request.scale is None else request.scale
    problem = Problem(batch, heads, kv_heads, q_len, kv_len, (*strides, mask_strides), key_mask, scale)
    return Variant(tiling, head_dim, element, aligned, row_mask, request.causal), problem


def _family(card: Card, asked: str | None, suits_wgmma: bool) -> str:
    if asked is not None and asked not in FAMILIES:
        raise UnsupportedCall(f'family must be "mma", "wgmma" or None, not {asked!r}.')
    if asked == "wgmma" and card.arch != WGMMA_ARCH:
        raise UnsupportedCall(f"The wgmma family needs an H100 or H200, not {card.name}.")
    return "wgmma" if asked != "mma" and suits_wgmma and card.arch == WGMMA_ARCH else "mma"


def _heads_first(form: Form) -> Form:
    order = (0, 2, 1, 3)
    return form._replace(shape=[form.shape[i] for i in order], strides=[form.strides[i] for i in order])


def _check_inputs(q: Form, k: Form, v: Form) -> Type:
    element = _TYPES.get(q.dtype, Type.NONE)
    if element in (Type.NONE, Type.BOOL) or not q.dtype == k.dtype == v.dtype:
        raise UnsupportedCall(f"q, k and v must all be fp16, bf16 or fp32, not {q.dtype}, {k.dtype} and {v.dtype}.")
    if not q.device_index == k.device_index == v.device_index:
        raise UnsupportedCall("q, k and v must be on the same card.")
    if tuple(k.shape[1:]) != tuple(v.shape[1:]) or q.shape[3] != k.shape[3] or q.shape[1] % k.shape[1]:
        shapes = ", ".join(str(tuple(form.shape)) for form in (q, k, v))
        raise UnsupportedCall(f"As (batch, heads, length, dim), q, k and v do not fit together: {shapes}.")
    if q.shape[3] > LARGEST_HEAD_DIM or q.shape[3] % 8:
        raise UnsupportedCall(f"The head dim must be a multiple of 8 up to {LARGEST_HEAD_DIM}, not {q.shape[3]}.")
    return element


def _byte_strides(form: Form, shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of the tensor broadcast to `shape`."""
    missing = len(shape) - len(form.shape)
    sizes, strides = (*[1] * missing, *form.shape), (*[0] * missing, *form.strides)
    if missing < 0 or any(size not in (1, wanted) for size, wanted in zip(sizes, shape, strict=True)):
        raise UnsupportedCall(f"A tensor of shape {tuple(form.shape)} cannot be broadcast to {tuple(shape)}.")
    item = _SIZES[_TYPES[form.dtype]]
    return tuple(0 if size == 1 else stride * item for size, stride in zip(sizes, strides, strict=True))
