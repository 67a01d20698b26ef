"""Times jobs in a real ComfyUI, node by node, with SageUp off and on.

    COMFYUI/venv/bin/python benchmarks/whole_job.py COMFYUI [JOB...] [--arms ARM...] [-- COMFYUI_FLAGS]

A job is `flux:FILE` or `wan:FILE` with a LoRA and a VAE, where FILE is `gguf` (Q4_K), `fp8`, `int8` or `bf16`. `sd15`
and `sdxl` only sample. The weights are random, so this shows speed and not quality, and there is no text encoder.
`harness.py` describes arms. One may end in `@no-lora`, in `@new-strength` for another strength in each job, or in a
node of `job_graphs.PATCHES` such as `@kitchen`.
"""

import random
import statistics

import job_graphs
import torch
from harness import OFF, forgive_crashes, new_parser, parse, say, started, survived
from job_models import write_all

STEPS = {"wan": 4, "flux": 8, "sd15": 20, "sdxl": 12}
NO_LORA, NEW_STRENGTH = "no-lora", "new-strength"


def run(comfy, job, files, arm, steps, tiny):
    family, (arm, _, change) = job.partition(":")[0], arm.partition("@")
    if files:
        graph = job_graphs.whole_job(family, files, steps, tiny, with_lora=change != NO_LORA)
        if change == NEW_STRENGTH:
            graph["lora"]["inputs"]["strength_model"] = random.uniform(0.5, 1)
    else:
        graph = job_graphs.sampling_alone(family, steps, tiny)
    return comfy.run(graph if change in ("", NO_LORA, NEW_STRENGTH) else job_graphs.patched(graph, change), arm)


def race(comfy, job, files, options):
    """The arms take turns, after a short job that loads the model. Gains are against the first."""
    steps, to_beat = options.steps or STEPS[job.partition(":")[0]], None
    for arms in [[arm] for arm in options.arms] if options.apart else [options.arms]:
        runs = {arm: [] for arm in arms}
        for arm in arms:
            first = run(comfy, job, files, arm, 1, options.tiny)
            say(f"    {job}, {arm}: the first job, of one step, took {first['job']:.2f} s, peak {first['peak']} MiB")
        for turn in range(options.runs):
            for arm in arms[:: -1 if turn % 2 else 1]:
                runs[arm].append(run(comfy, job, files, arm, steps, options.tiny))
            say(f"    turn {turn + 1}: " + ", ".join(f"{done[-1]['job']:.3f}" for done in runs.values()))
        for arm, done in runs.items():
            parts = ("job", "start", "sample", "decode", "pass")
            medians = {part: statistics.median(each.get(part, 0) for each in done) for part in parts}
            to_beat = to_beat or medians["job"]
            seconds = ", ".join(f"{part} {median:.3f}" for part, median in medians.items())
            say(f"{job}, {arm}: {to_beat / medians['job']:.3f} times; {seconds} s; peak {done[-1]['peak']} MiB")
            say(f"    served by {done[-1]['served'] or 'ComfyUI'}")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("jobs", nargs="*", default=["wan:gguf", "flux:gguf"])
    parser.add_argument("--arms", nargs="+", default=[OFF, f"{OFF}@kitchen", "balanced"])
    parser.add_argument("--apart", action="store_true", help="no turns, as a switch merges resident LoRAs again")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--blocks", type=int, help="fewer than the real model has")
    parser.add_argument("--memory", type=float, help="leaves ComfyUI so many GB of the card")
    options = parse(parser)
    if options.memory:
        rest = torch.cuda.mem_get_info()[0] - int(options.memory * 2**30)
        options.held = torch.empty(rest, dtype=torch.uint8, device="cuda")
    forgive_crashes(options.folder)
    with started(options, "whole-job") as comfy:
        files = write_all([job for job in options.jobs if ":" in job], options)
        for job in options.jobs:
            with survived(job):
                race(comfy, job, files.get(job), options)


if __name__ == "__main__":
    main()
