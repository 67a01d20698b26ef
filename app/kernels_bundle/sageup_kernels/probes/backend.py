"""Checks one backend against the reference, then times it on every kind of call that it gets right."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from .. import backends
from ..card import card
from ..table import ACCURACY_CHECKS, OWN_MMA, OWN_WGMMA, CheckRecord, ModelShape, Outcome, ProbeRecord, TimeRecord
from ..timing import median_ms
from ..tuning import precompile, tune
from ..variants import TUNED_HEAD_DIMS, WGMMA_HEAD_DIMS, Type, Variant, tilings
from . import sparse
from .cases import PATTERNS, REPORTED, SHORT, Case, Inputs, Shape, reference, relative_error

Record = dict[str, Any]

_EXACT_LIMIT = 0.01
_QUANTISED_LIMIT = 0.06  # FP8 kernels reach 0.04 on normal data
_HARD_PATTERN_LIMIT = 0.1
_OWN_FAMILIES = {OWN_MMA.name: "mma", OWN_WGMMA.name: "wgmma"}
_ELEMENTS = {"float16": Type.HALF, "bfloat16": Type.BFLOAT}
_KINDS = ((40, "float16"), (80, "float16"), (64, "float16"), (64, "bfloat16"), (128, "float16"), (128, "bfloat16"))
_GRID = ((32, 256, 256), (32, 1024, 1024), (24, 4096, 77), (32, 16384, 512), (24, 4096, 4096), (12, 16384, 16384))
"""Heads, queries and keys at which each kind is timed for the router."""
_GRID_BUDGET_MS, _MODEL_BUDGET_MS = 10, 150


def outcome(measure_error: Callable[[], float], limit: float) -> Outcome:
    """Runs one check. A backend that raises has failed it, and may still pass the next."""
    try:
        error = measure_error()
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as fault:
        return {"passed": False, "error": None, "raised": f"{type(fault).__name__}: {fault}"[:1000]}
    return {"passed": error <= limit, "error": error if math.isfinite(error) else None, "raised": None}


def probe_backend(name: str, models: list[ModelShape]) -> Iterator[ProbeRecord]:
    """Yields each finding about one backend as it is made."""
    try:
        attend = backends.load(name)
        if name in _OWN_FAMILIES:
            yield {"type": "step", "name": "compile"}
            _prepare_own(_OWN_FAMILIES[name])
        yield {"type": "step", "name": "check"}
        sound = True
        for record in _checks(name, attend):
            if record["plain"] and not record["passed"]:
                sound = False
            yield record
    except backends.Unavailable as reason:
        yield {"type": "unavailable", "reason": str(reason)}
    except torch.cuda.OutOfMemoryError:
        yield {"type": "out-of-memory"}
    else:
        if sound:
            yield {"type": "step", "name": "race"}
            yield from _timings(name, attend, models)


def _has_bfloat16() -> bool:
    return bool(torch.cuda.get_device_capability() >= (8, 0))


def _for_this_card(case: Case) -> Case:
    return case if _has_bfloat16() else replace(case, dtype="float16")


def _kinds() -> list[tuple[int, str]]:
    return [(dim, dtype) for dim, dtype in _KINDS if dtype == "float16" or _has_bfloat16()]


def _prepare_own(family: str) -> None:
    """Compiles all that the router can ask for, so that no workflow waits for the compiler."""
    gpu = card(torch.cuda.current_device())
    kinds = [(dim, dtype) for dim, dtype in _kinds() if family == "mma" or dim in WGMMA_HEAD_DIMS]
    precompile(
        [Variant(tiling, dim, Type.HALF) for dim in TUNED_HEAD_DIMS for tiling in tilings(family, gpu.arch, dim)]
    )
    for dim in TUNED_HEAD_DIMS:
        tune(family, dim)
    dense = [Variant(gpu.tiling(family, dim), dim, _ELEMENTS[dtype]) for dim, dtype in kinds]
    precompile([*(sparse.variant(gpu, family, _ELEMENTS[dtype]) for dtype in _sparse_types()), *dense])


def _sparse_types() -> list[str]:
    return [dtype for dim, dtype in _kinds() if dim == sparse.HEAD_DIM]


def _check(name: str, attend: backends.Attend, case: Case) -> Outcome:
    def error() -> float:
        inputs = case.inputs()
        return relative_error(attend(*inputs, None), reference(inputs))

    return outcome(error, allowed_error(name, case.pattern))


def allowed_error(name: str, pattern: str = "normal") -> float:
    """The relative error up to which a backend passes a check on this pattern of data."""
    if name in backends.EXACT:
        return _EXACT_LIMIT
    return _HARD_PATTERN_LIMIT if pattern in ACCURACY_CHECKS else _QUANTISED_LIMIT


def _checks(name: str, attend: backends.Attend) -> Iterator[CheckRecord]:
    for case in (*PATTERNS, *REPORTED, *SHORT):
        if case.pattern == "huge-values" and not _has_bfloat16():
            continue  # fp16 cannot hold them
        result = _check(name, attend, _for_this_card(case))
        if result["raised"] and case is PATTERNS[0] and name.startswith("sdpa-"):
            raise backends.Unavailable("This PyTorch has no such kernel for this card.")
        plain = case in REPORTED or (case in PATTERNS and case.pattern == "normal")
        yield {"type": "check", "name": case.name, "plain": plain, **result}
    for dtype in _sparse_types() if name in _OWN_FAMILIES else ():
        for check in sparse.checks(_OWN_FAMILIES[name], dtype):
            yield {"type": "check", "name": check.name, "plain": False, **outcome(check.measure_error, check.limit)}


def _timings(name: str, attend: backends.Attend, models: list[ModelShape]) -> Iterator[ProbeRecord]:
    for dim, dtype in _kinds():
        for pattern in ("normal", "key-mask"):
            result = _check(name, attend, Case("kind", (2, 4, 333, 1111, dim), dtype, pattern))
            yield {"type": "kind", "head_dim": dim, "dtype": dtype, "masked": pattern == "key-mask", **result}
            if not result["passed"]:
                continue
            for heads, q_len, kv_len in _GRID:
                yield from _time(attend, Case("", (1, heads, q_len, kv_len, dim), dtype, pattern), _GRID_BUDGET_MS)
            for model in models if pattern == "normal" else ():
                case = _for_this_card(Case(model["model"], cast(Shape, tuple(model["shape"])), model["dtype"]))
                if (case.shape[4], case.dtype) == (dim, dtype):
                    yield from _time(attend, case, _MODEL_BUDGET_MS)


def _time(attend: backends.Attend, case: Case, budget_ms: float) -> Iterator[TimeRecord]:
    """Times one call. Yields nothing if the backend refuses it, gets it wrong at this size, or has no room."""
    batch, heads, q_len, kv_len, dim = case.shape
    # Windows spills into system memory instead of failing, which would be timed as if it were the backend's speed.
    torch.cuda.empty_cache()
    if 16 * batch * heads * max(q_len, kv_len) * dim > torch.cuda.mem_get_info()[0]:
        return
    inputs = case.inputs()
    call = partial(attend, *inputs, None)
    corner = Inputs(inputs.q[-1:, -1:, -64:], inputs.k[-1:, -1:], inputs.v[-1:, -1:], inputs.mask)
    try:
        if not relative_error(call()[-1:, -1:, -64:], reference(corner)) <= _QUANTISED_LIMIT:
            return
        ms = median_ms(call, budget_ms)
    except (RuntimeError, ValueError, AssertionError):
        torch.cuda.synchronize()  # raises again if the card itself has faulted
        return
    masked = inputs.mask is not None
    yield {"type": "time", "model": case.name, "shape": case.shape, "dtype": case.dtype, "masked": masked, "ms": ms}
