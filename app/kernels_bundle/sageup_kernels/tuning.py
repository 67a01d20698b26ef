"""Picks the fastest tiling on the user's own card."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from .api import forget_schedules
from .card import card, compiled_image
from .nvrtc import torch_nvrtc
from .planning import Request, form_of, plan
from .timing import median_ms, once_ms
from .variants import Tiling, Type, Variant, tilings

_HEADS, _LENGTHS = 24, (1024, 2048, 4096, 8192)
_LONG_ENOUGH_MS = 4  # a slow card is tuned on a shorter call
_BUDGET_MS = 50
_CLEAR_WIN = 0.98  # a smaller gain over the default is noise
_SAME_RESULT = 0.04  # two tilings round differently, but no more than this
_MOST_COMPILERS = 16


def precompile(variants: list[Variant]) -> None:
    """Fills the disk cache on several cores."""
    gpu = card(torch.cuda.current_device())
    compiler = torch_nvrtc()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(max(cores - 1, 2), _MOST_COMPILERS)) as pool:
        list(
            pool.map(
                lambda variant: compiled_image(compiler, variant, gpu.target(variant.tiling.family)),
                dict.fromkeys(variants),
            )
        )


def tune(family: str, head_dim: int) -> dict[Tiling, float]:
    """Remembers the winner for all later calls, and returns the time in ms of each tiling that gave a right result."""
    gpu = card(torch.cuda.current_device())
    choices = tilings(family, gpu.arch, head_dim)
    precompile([Variant(tiling, head_dim, Type.HALF) for tiling in choices])
    for length in _LENGTHS:
        q, k, v = (torch.randn(1, _HEADS, length, head_dim, device="cuda", dtype=torch.float16) for _ in range(3))
        request = Request(form_of(q), form_of(k), form_of(v), None, None, False, True, family)
        runs = {tiling: partial(plan(gpu, request, tiling).run, q, k, v, None) for tiling in choices}
        expected = runs[choices[0]]().float()
        if once_ms(runs[choices[0]]) > _LONG_ENOUGH_MS:
            break

    agreeing = [choices[0]] + [
        tiling for tiling in choices[1:] if (runs[tiling]() - expected).norm() <= _SAME_RESULT * expected.norm()
    ]
    # There and back, so that a card that is still warming up favours none.
    times = dict.fromkeys(agreeing, 0.0)
    for tiling in agreeing + agreeing[::-1]:
        times[tiling] += median_ms(runs[tiling], _BUDGET_MS) / 2
    fastest = min(times, key=times.__getitem__)
    gpu.remember(fastest if times[fastest] < _CLEAR_WIN * times[choices[0]] else choices[0], head_dim)
    forget_schedules()
    return times
