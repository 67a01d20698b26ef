"""What the dial's positions skip and how alike the results stay, on trained models under ComfyUI's own samplers.

    COMFYUI/venv/bin/python benchmarks/dial.py COMFYUI [--parts targets sweep sparse] [--ddpm WEIGHTS] [--tiny]

`targets` gives the passes and the likeness of common settings, beside EasyCache and fewer steps at no fewer passes.
`sweep` covers every core sampler. `sparse` uses clips that are long enough for sparse attention, and gives the share
of the work that it kept. Likeness is the PSNR against the same seed with no work skipped. INT8 layers are not used.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import logging
import math
import multiprocessing
import random
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / part) for part in ("app/kernels_bundle", "tests/models", "tests/support")]

from sageup_protocol.settings import BUDGETS, FASTER, FASTEST  # noqa: E402

POOR = 20


class Case(NamedTuple):
    sampler: str
    steps: int
    cfg: float
    task: str = "new"
    """Or "inpaint", "feathered" or "redraw", which is image to image."""
    model: str = "shapes"
    """Or "long", for the same with 4,608 tokens, or "ddpm"."""

    def __str__(self):
        return f"{self.model} {self.sampler} {self.steps} steps, CFG {self.cfg:g}, {self.task}"


class Result(NamedTuple):
    picture: torch.Tensor
    passes: int
    shares: list[float]


def start(wanted):
    """Each process has a ComfyUI of its own."""
    global options, comfy
    options = wanted
    torch.set_num_threads(1)
    sys.path.insert(0, str(options.folder))
    import comfy.cli_args

    comfy.cli_args.args.cpu = not torch.cuda.is_available()
    comfy.cli_args.args.use_pytorch_cross_attention = comfy.cli_args.args.highvram = True
    import comfy.sample
    import comfy.sd

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


@functools.cache
def load(name):
    if name == "ddpm":
        from comfy_ddpm_model import load_ddpm

        return load_ddpm(options.ddpm)
    model = comfy.sd.load_diffusion_model(str(ROOT / "tests/models/wan-shapes.safetensors"))
    model.model.model_sampling.set_parameters(shift=5.0)
    return model


def prompt(case, number):
    size = (1, 1, 1) if case.model == "ddpm" else (1, 8, 4096)
    return [[torch.randn(size, generator=torch.Generator().manual_seed(number)), {}]]


def start_of(case, seed):
    """The latent and its mask."""
    if case.model == "ddpm":
        return torch.zeros(1, 3, 32, 32), None
    frames, side = (2, 16) if options.tiny else (8, 48) if case.model == "long" else (4, 32)
    if case.task == "new":
        return torch.zeros(1, 16, frames, side, side), None
    mask = torch.zeros(1, 1, side, side)
    mask[..., side // 4 : -side // 4, side // 4 :] = 1
    if case.task == "feathered":
        mask = torch.nn.functional.avg_pool2d(mask, 5, 1, 2)
    return source(seed % 2), None if case.task == "redraw" else mask


@functools.cache
def source(seed):
    return sample(Case("euler", 10, 2), seed, decodes=False).picture


def sparse_attention(shares, stock, q, k, v, heads, *args, **kwargs):
    """Does the router's part, which would need a test of the card."""
    from sparse_attention import matrix_work

    import sageup_kernels
    from sageup_node.model_choice import TOLERANCE

    if k.shape[1] != q.shape[1]:
        return stock(q, k, v, heads, *args, **kwargs)
    tolerance = kwargs["transformer_options"].get(TOLERANCE, 0.0)
    q, k, v = (one.unflatten(2, (heads, -1)).transpose(1, 2) for one in (q, k, v))
    if not tolerance:
        shares.append((0.0, 1.0))
        return sageup_kernels.attention(q, k, v, family="mma").transpose(1, 2).flatten(2)
    shares.append((tolerance, float(matrix_work((q, k, v, None), "mma", tolerance))))
    return sageup_kernels.sparse_attention(q, k, v, tolerance=tolerance, family="mma").transpose(1, 2).flatten(2)


@torch.inference_mode()
def sample(case, seed, budget=0.0, easy_cache=None, decodes=True):
    from shapes_nodes import ShapesDecode

    from sageup_node.comfy.stepping import Stepping
    from sageup_node.dial.budget import Allowance

    base, ran, shares = load("ddpm" if case.model == "ddpm" else "shapes"), set(), []
    model, (latent, mask) = base, start_of(case, seed)
    if easy_cache is not None:
        from comfy_extras.nodes_easycache import EasyCacheNode

        model = EasyCacheNode.execute(model, easy_cache, 0.15, 0.95, False).result[0]
    guider = comfy.samplers.CFGGuider(model)
    guider.set_conds(prompt(case, seed % 8 + 1), prompt(case, 0))
    guider.set_cfg(case.cfg)
    if case.model == "long" and budget:
        override = {"optimized_attention_override": functools.partial(sparse_attention, shares)}
        guider.model_options = model.model_options | {"transformer_options": override}
    denoise = 0.6 if case.task == "redraw" else 1.0
    sigmas = comfy.samplers.KSampler(model, case.steps, "cpu", case.sampler, "simple", denoise).sigmas
    allowance = Allowance(FASTER, budget)

    def after_pass():
        allowance.used |= {"sparse" for tolerance, _ in shares if tolerance}

    stepping, network = (
        Stepping(guider, latent, allowance, {"forecast", "sparse"}, after_pass),
        base.model.diffusion_model,
    )
    first_layer = network.first_layer if case.model == "ddpm" else network.patch_embedding
    with stepping.switched_on(), first_layer.register_forward_hook(lambda *_: ran.add(stepping.calls)):
        noise, sampler = comfy.sample.prepare_noise(latent, seed), comfy.samplers.sampler_object(case.sampler)
        out = guider.sample(noise, latent, sampler, sigmas, mask, disable_pbar=True, seed=seed).cpu()
    if decodes:
        out = (out.clamp(-1, 1) + 1) / 2 if case.model == "ddpm" else ShapesDecode().run({"samples": out})[0]
    return Result(out, len(ran), shares)


def psnr(one, other):
    return -10 * math.log10(max(float((one.picture - other.picture).square().mean()), 1e-10))


def easy_cache_at(case, seed, passes):
    """The run with the fewest passes that has no fewer than these."""
    low, high, runs = 0.01, 3.0, []
    while len(runs) < 5 and passes not in (run.passes for run in runs):
        runs.append(sample(case, seed, easy_cache=(threshold := math.sqrt(low * high))))
        low, high = (threshold, high) if runs[-1].passes > passes else (low, threshold)
    return min(runs, key=lambda run: (run.passes < passes, abs(run.passes - passes)))


def measure(task):
    """Rows of part, case, method, passes, dB and shares."""
    part, case, seed, budgets = task
    try:
        exact = sample(case, seed)
        runs = {f"budget {budget:g}": sample(case, seed, budget) for budget in budgets}
        ours = runs.get(f"budget {BUDGETS[FASTER]:g}")
        if part == "rivals":
            runs["EasyCache"] = easy_cache_at(case, seed, ours.passes)
            runs["fewer steps"] = sample(case._replace(steps=ours.passes), seed)
        if part != "rivals" and ours and psnr(ours, exact) < POOR:
            with other_kernel():
                runs["another exact kernel"] = sample(case, seed)
        return [(part, case, name, run.passes, psnr(run, exact), run.shares) for name, run in runs.items()]
    except Exception as error:
        print(f"FAILED {case}: {error!r}"[:300], flush=True)
        return []


@contextlib.contextmanager
def other_kernel():
    stock = comfy.ops.scaled_dot_product_attention
    comfy.ops.scaled_dot_product_attention = torch.nn.functional.scaled_dot_product_attention
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        comfy.ops.scaled_dot_product_attention = stock


def core_samplers():
    return comfy.samplers.SAMPLER_NAMES


def tasks_of(wanted, samplers):
    """The parts take turns, so that each has figures when the time is up."""
    seeds, pick, parts = range(wanted.seed, wanted.seed + wanted.clips), random.Random(wanted.seed), {}
    main = [Case("euler", 30, 1), Case("dpmpp_2m", 20, 3)]
    main = [case._replace(model="ddpm", cfg=1) for case in main] if wanted.ddpm else main
    others = [Case("euler", 30, 6), Case("uni_pc", 20, 3), Case("euler", 8, 1)]
    long = [Case("euler", steps, cfg, model="long") for steps, cfg in ((30, 1), (4, 1), (20, 3))]
    positions = [BUDGETS[FASTER], BUDGETS[FASTEST]]
    parts["targets"] = [("rivals", case, seed, wanted.budgets) for seed in seeds for case in main]
    parts["others"] = [("others", case, seed, wanted.budgets) for seed in seeds[::2] for case in others]
    parts["sparse"] = [("sparse", case, seed, positions) for seed in seeds[::3] for case in long]
    parts["sweep"] = [
        (
            "sweep",
            Case(sampler, pick.choice(steps), pick.choice((1, 2, 3, 5, 8)), task),
            wanted.seed + number,
            positions[:1],
        )
        for steps, task in (
            ((12, 20), "new"),
            ((4, 6, 8), "new"),
            ((10, 20), "inpaint"),
            ((8, 20), "redraw"),
            ((30, 50), "new"),
            ((10, 20), "feathered"),
        )
        for number, sampler in enumerate(samplers * wanted.rounds)
    ]
    spread = ((at / len(parts[name]), task) for name in wanted.parts for at, task in enumerate(parts[name]))
    return [task for _, task in sorted(spread, key=lambda pair: pair[0])]


def report(rows):
    groups = collections.defaultdict(list)
    for part, case, name, *figures in rows:
        if part != "sweep":
            groups[str(case), name].append(figures)
    for (case, name), runs in sorted(groups.items()):
        passes, decibels, shares = zip(*runs, strict=True)
        decibels, kept = sorted(decibels), sorted(itertools.chain(*shares))
        by_tolerance = itertools.groupby(kept, key=lambda pair: pair[0])
        print(
            f"{case}, {name}: {len(runs)} clips, {statistics.fmean(passes):.1f} passes (most {max(passes)}), median "
            f"{statistics.median(decibels):.1f} dB, four in five {decibels[len(runs) // 5]:.1f},",
            f"worst {decibels[0]:.1f}",
            *(f"| share {statistics.fmean(s for _, s in pairs):.2f} at {at:g}" for at, pairs in by_tolerance),
        )
    swept = [row[1:5] for row in rows if row[0] == "sweep"]
    ours = sorted((row for row in swept if row[1].startswith("budget")), key=lambda row: row[3])
    floors = {case: decibels for case, name, _, decibels in swept if not name.startswith("budget")}
    changed = [row for row in ours if row[3] < 99]
    if ours:
        print(f"sweep: {len(ours)} jobs of {len({row[0].sampler for row in ours})} samplers, {len(changed)} differ")
        print("  samplers whose results differ:", *sorted({row[0].sampler for row in changed}))
        print(f"  under {POOR} dB: {sum(row[3] < POOR for row in ours)}. The least alike:")
    for case, _, passes, decibels in changed[:12]:
        floor = f" (another exact kernel: {floors[case]:.1f})" if case in floors else ""
        print(f"  {case}: {passes} passes, {decibels:.1f} dB{floor}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", default=["targets", "others", "sweep", "sparse"])
    parser.add_argument("--budgets", nargs="*", type=float, default=[BUDGETS[FASTER], BUDGETS[FASTEST]])
    parser.add_argument("--samplers", nargs="*", help="those of the sweep, if not all")
    parser.add_argument("--rounds", type=int, default=1, help="of the sweep, each with other seeds and settings")
    parser.add_argument("--clips", type=int, default=20)
    parser.add_argument("--seed", type=int, default=40000, help="the first; the constants were fitted on lower ones")
    parser.add_argument("--seconds", type=float, default=90, help="reports what it has by then")
    parser.add_argument("--processes", type=int, default=12)
    parser.add_argument("--ddpm", help="the weights of google/ddpm-cifar10-32, to use for the targets")
    parser.add_argument("--tiny", action="store_true", help="clips of 128 tokens, for a CPU")
    wanted, rows, done = parser.parse_args(), [], 0
    deadline = time.monotonic() + wanted.seconds
    with multiprocessing.Pool(wanted.processes, start, [wanted]) as pool:
        tasks = tasks_of(wanted, wanted.samplers or pool.apply_async(core_samplers).get(wanted.seconds))
        results = pool.imap_unordered(measure, tasks)
        with contextlib.suppress(multiprocessing.TimeoutError):
            for _ in tasks:
                rows += results.next(max(0, deadline - time.monotonic()))
                done += 1
        print(f"{done} of {len(tasks)} tasks in {wanted.seconds - deadline + time.monotonic():.0f} s")
        report(rows)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
