"""Runs each kind of kernel once on small, ragged inputs, for compute-sanitizer to watch.

PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck python benchmarks/sanitize.py
compute-sanitizer --tool racecheck python benchmarks/sanitize.py

A last argument, `mma` or `wgmma`, runs that family alone.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "app/kernels_bundle"))

from sageup_kernels.card import Card
from sageup_kernels.planning import Request, form_of, plan
from sageup_kernels.probes.cases import Case, Inputs, reference, relative_error
from tests.support.cards import STAND_IN_ARCHS, StandInCard

# Head dim, pattern and whether causal. Seven tiles of keys take the wgmma ring round more than once.
CALLS = ((128, "normal", False), (64, "key-mask", False), (40, "row-mask", False), (256, "normal", True))
# More pieces of work than multiprocessors, so that a wgmma block takes a second one.
MANY_HEADS = Case("many heads", (1, 140, 5, 130, 128))


def prepare(card, family, case, causal):
    on_cpu = case.inputs("cpu")
    inputs = Inputs(*(None if tensor is None else tensor.cuda() for tensor in on_cpu))
    forms = (None if tensor is None else form_of(tensor) for tensor in inputs)
    schedule = plan(card, Request(*forms, None, causal, True, family))
    return schedule, inputs, reference(on_cpu, causal=causal)


def main(*families):
    cards = [Card(0), *(StandInCard(0, arch) for arch in STAND_IN_ARCHS)]
    cases = [(Case(pattern, (1, 2, 150, 801, dim), pattern=pattern), causal) for dim, pattern, causal in CALLS]
    runs = [(card, "mma", *case) for card in cards for case in cases]
    if torch.cuda.get_device_capability() == (9, 0):
        runs += [(cards[0], "wgmma", *case) for case in (*cases[:2], (MANY_HEADS, False))]
    runs = [run for run in runs if not families or run[1] in families]
    with ThreadPoolExecutor() as compilers:
        prepared = list(compilers.map(lambda run: prepare(*run), runs))
    errors = [
        relative_error(schedule.run(*inputs).cpu().transpose(1, 2), exact) for schedule, inputs, exact in prepared
    ]
    print(f"{len(errors)} calls, largest relative error {max(errors):.4f}")
    sys.exit(max(errors) > 0.02)


if __name__ == "__main__":
    main(*sys.argv[1:])
