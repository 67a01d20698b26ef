"""Picks the fastest tiling on the user's own card."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from .api import forget_schedules
from .card import card, compiled_image
from .nvrtc import torch_nvrtc
from .planning import Request, form_of, plan
from .timing import median_ms
from .variants import Tiling, Type, Variant, tilings

_SHAPE = (1, 24, 8192)
_CLEAR_WIN = 0.98  # a smaller gain over the default is noise
_SAME_RESULT = 0.04  # two tilings round differently, but no more than this
_COMPILERS = 4


def precompile(variants: list[Variant]) -> None:
    """Fills the disk cache on several cores."""
    gpu = card(torch.cuda.current_device())
    compiler = torch_nvrtc()
    with ThreadPoolExecutor(_COMPILERS) as pool:
        list(pool.map(lambda variant: compiled_image(compiler, variant, gpu.target(variant.tiling.family)), variants))


def tune(family: str, head_dim: int) -> dict[Tiling, float]:
    """Remembers the winner for all later calls, and returns the time in ms of each tiling that gave a right result."""
    gpu = card(torch.cuda.current_device())
    choices = tilings(family, gpu.arch, head_dim)
    precompile([Variant(tiling, head_dim, Type.HALF) for tiling in choices])
    q, k, v = (torch.randn(*_SHAPE, head_dim, device="cuda", dtype=torch.float16) for _ in range(3))
    request = Request(form_of(q), form_of(k), form_of(v), None, None, False, True, family)
    runs = {tiling: partial(plan(gpu, request, tiling).run, q, k, v, None) for tiling in choices}

    expected = runs[choices[0]]().float()
    agreeing = [choices[0]] + [
        tiling for tiling in choices[1:] if (runs[tiling]() - expected).norm() <= _SAME_RESULT * expected.norm()
    ]
    # There and back, so that a card that is still warming up favours none.
    times = dict.fromkeys(agreeing, 0.0)
    for tiling in agreeing + agreeing[::-1]:
        times[tiling] += median_ms(runs[tiling]) / 2
    fastest = min(times, key=times.__getitem__)
    gpu.remember(fastest if times[fastest] < _CLEAR_WIN * times[choices[0]] else choices[0], head_dim)
    forget_schedules()
    return times
