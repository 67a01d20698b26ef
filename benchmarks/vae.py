"""Whole VAEs beside ComfyUI's own code, and single convolutions beside cuDNN's.

    COMFYUI/venv/bin/python benchmarks/vae.py COMFYUI [--layers] [--compile] [--profile] [--only WORD ...]

Needs an NVIDIA card, and a COMFYUI that `sageup install` has tested. Prints Markdown tables. The weights are random and
in bf16. INT8 hurts those more than trained ones, so the check on the latent may take it back. The column "all INT8"
pays for the check and ignores its verdict, which gives the time of a VAE that passes.
"""

import argparse
import math
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from torch.nn import functional

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "app/kernels_bundle")]

from sageup_kernels.jit.timing import median_ms  # noqa: E402
from sageup_kernels.ops.conv import api  # noqa: E402
from sageup_kernels.ops.conv.api import Layer, operand_type, prepare  # noqa: E402
from sageup_kernels.ops.conv.layers import Norm, Shape  # noqa: E402
from sageup_kernels.ops.conv.variants import TILINGS, layer_variant  # noqa: E402
from sageup_protocol.profile import PROFILE_FILE  # noqa: E402
from sageup_runtime.conv import coding  # noqa: E402
from sageup_runtime.conv.choices import Choices  # noqa: E402
from tests.support.vaes import architecture, randomised  # noqa: E402

CALLS = {
    "Wan decode 480p x 81": ("wan", "decode", (1, 16, 21, 60, 104)),
    "Wan encode 480p x 81": ("wan", "encode", (1, 3, 81, 480, 832)),
    "Wan encode 480p, one picture and 80 grey": ("wan", "encode", (1, 3, 81, 480, 832)),
    "Wan decode 720p x 33": ("wan", "decode", (1, 16, 9, 90, 160)),
    "Qwen-Image decode 1328": ("wan", "decode", (1, 16, 1, 166, 166)),
    "Flux decode 1024": ("flux", "decode", (1, 16, 128, 128)),
    "Flux encode 1024": ("flux", "encode", (1, 3, 1024, 1024)),
    "Flux decode 512": ("flux", "decode", (1, 16, 64, 64)),
    "Flux decode 256": ("flux", "decode", (1, 16, 32, 32)),
    "Flux decode 8 of 256": ("flux", "decode", (8, 16, 32, 32)),
    "Wan 2.2 decode 704p x 25": ("wan2.2", "decode", (1, 48, 7, 44, 80)),
    "Wan 2.2 encode 704p x 25": ("wan2.2", "encode", (1, 3, 25, 704, 1280)),
    "LTX decode 768 x 512 x 97": ("ltx", "decode", (1, 128, 13, 16, 24)),
    "LTX encode 768 x 512 x 97": ("ltx", "encode", (1, 3, 97, 512, 768)),
}
LAYERS = (
    (Shape(96, 96, 3), 480, 832),
    (Shape(192, 192, 3), 240, 416),
    (Shape(384, 384, 3), 120, 208),
    (Shape(128, 128), 1024, 1024),
    (Shape(512, 512), 256, 256),
)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def measured(work):
    """The result, the median ms by the wall clock, and the peak MiB."""
    result, times = work(), []
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    while sum(times) < 0.3 and len(times) < 9:
        torch.cuda.synchronize()
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return result.float(), 1000 * statistics.median(times), (torch.cuda.max_memory_allocated() - before) >> 20


def time_layers():
    try:
        from comfy_kitchen import fp16_conv3d
    except ImportError:
        fp16_conv3d = None
    ours = [f"{kind} {tiling.rows} x {tiling.warps}" for kind in ("bf16", "INT8") for tiling in TILINGS]
    header("Tera-operations a second", "cuDNN", "comfy-kitchen", *ours, "bf16 as chosen", "Norm to bf16, INT8 (TB/s)")
    for shape, height, width in LAYERS:
        x = torch.randn(shape.time_taps, height, width, shape.ins, device="cuda").bfloat16()
        weight = (torch.randn(shape.source_shape, device="cuda") / 50).bfloat16()
        inputs = x.permute(3, 0, 1, 2)[None], weight.contiguous(memory_format=torch.channels_last_3d)
        flat = [one[:, :, 0] for one in inputs]
        works = [partial(functional.conv3d, *inputs, padding=(0, 1, 1)), None]
        if shape.time_taps == 1:
            works[0] = partial(functional.conv2d, *flat, padding=1)
        if fp16_conv3d:
            padded = functional.pad(x, (0, 0, 1, 1, 1, 1)).half().permute(3, 0, 1, 2)[None]
            works[1] = partial(fp16_conv3d, padded, inputs[1].half())
        norms = []
        for operand in (operand_type(x.dtype, False), operand_type(x.dtype, True)):
            norm = partial(prepare, [x[0]], operand, Norm(32 * (shape.time_taps == 1), 1e-6))
            moved = x[0].nbytes * (1 + (shape.time_taps == 1)) + norm()[0].nbytes
            norms.append(f"{moved / median_ms(norm, 10) / 1e9:.2f}")
            window, residual = prepare(list(x), operand, Norm(0, 1e-6)), [x[0].clone()]
            with patch.object(api, "layer_variant", lambda _arch, *rest: layer_variant(89, *rest)):  # never wgmma
                layers = [Layer(shape, weight, None, operand, after_norm=True, tiling=tiling) for tiling in TILINGS]
            works += [partial(layer, [window], residual) for layer in layers]
        chosen = Layer(shape, weight, None, operand_type(x.dtype, False), after_norm=True)
        works.append(partial(chosen, [list(x)], residual))
        operations = 2 * height * width * shape.packed_weights
        rates = [f"{operations / median_ms(work, 20) / 1e9:.0f}" if work else "" for work in works]
        row(f"{shape.ins} channels, {9 * shape.time_taps} taps, {width} x {height}", *rates, ", ".join(norms))


class AsOnAnRtxCard(Choices):
    """INT8 on every layer that suits it, whatever it gains on this card."""

    def prefers_int8(self, shape):
        return shape.suits_int8

    def is_worth_its_launches(self, work, batch):
        return True

    def int8_is_worth_its_check(self, work):
        return True


class Switch:
    """Sends ComfyUI's VAEs to our code, with the choices that the GPU test's profile gives."""

    def __init__(self, comfyui):
        from sageup_node.comfy.vaes import calls, serving

        profile = PROFILE_FILE.read(Path(comfyui, ".sageup"))
        self._serving, self._choices, self.int8_share = serving, None, 0
        self._modes = {mode: Choices(profile, allows_int8=mode == "balanced") for mode in ("exact", "balanced")}
        self._modes |= dict.fromkeys(("rtx", "int8"), AsOnAnRtxCard(profile, allows_int8=True))
        calls.install(self._serve)

    def run(self, mode, work):
        self._choices = self._modes.get(mode)
        with patch.object(coding, "LEAST_DECIBELS", 0 if mode == "int8" else coding.LEAST_DECIBELS):
            return work()

    def _serve(self, call):
        choices, self._choices = self._choices, None  # ComfyUI's code may run to check ours
        if choices is None:
            return None
        try:
            result, work = self._serving.serve(call, choices)
        except self._serving.TooSmall:
            return None
        self.int8_share = sum(one.multiplications for one in work if one.int8) / sum(
            one.multiplications for one in work
        )
        return result


def decibels(result, exact):
    """Of pictures from -1 to 1."""
    error = float((result.to(exact.device).float().clamp(-1, 1) - exact.clamp(-1, 1)).square().mean())
    return 10 * math.log10(4 / error) if error else math.inf


def time_vaes(options):
    switch, models = Switch(options.comfyui), {}
    header("ms, MiB, dB from ComfyUI's", "ComfyUI", "compiled", "Exact", "Balanced (share in INT8)", "all INT8")
    for title, (name, direction, size) in CALLS.items():
        if options.only and not any(word in title for word in options.only):
            continue
        if name not in models:
            with torch.device("cuda"):
                models = {name: randomised(architecture(name)).bfloat16()}
        x = torch.randn(size, device="cuda").bfloat16() / (1 if direction == "decode" else 2)
        if "grey" in title:
            x[:, :, 1:] = 0
        work = partial(getattr(models[name], direction), x)
        theirs, stock_ms, peak = measured(partial(switch.run, "stock", work))
        cells = [f"{stock_ms:.1f}, {peak}", ""]
        if options.compile and x.dim() == 4 and direction == "decode":
            cells[1] = f"{measured(partial(torch.compile(models[name].decoder), x))[1]:.1f}"
        for mode in ("exact", "balanced", "int8"):
            ours, ms, peak = measured(partial(switch.run, mode, work))
            share = f" ({switch.int8_share:.0%})" if mode == "balanced" else ""
            cells.append(f"{ms:.1f} ({stock_ms / ms:.2f}x), {peak}, {decibels(ours, theirs):.0f}{share}")
            if options.profile and mode != "balanced":
                print_profile(partial(switch.run, mode, work))
        row(title, *cells)


def print_profile(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    kernels = sorted(profile.key_averages(), key=lambda kernel: -kernel.device_time_total)
    print("; ".join(f"{one.key[:28]} {one.count}x {one.device_time_total / 1000:.1f}" for one in kernels[:8]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comfyui")
    for flag in ("--layers", "--compile", "--profile"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    sys.path.insert(0, options.comfyui)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with torch.inference_mode():
        time_layers() if options.layers else time_vaes(options)


if __name__ == "__main__":
    main()
