"""What each lever gains on Wan 720p at full width, beside ComfyUI's own attention and its EasyCache.

    python benchmarks/tune_speed.py DIR [--tiny] [--passes 8 15] [--shares 0.13 0.29] [-- COMFYUI_FLAGS]

Run it with ComfyUI's own Python, on a DIR as for pack_speed.py. Only backends that an RTX card has may serve. Random
weights show speed and not quality, so the number of passes and the sparse share come from real models. Each of
`--passes` goes with one of `--shares`.
"""

import argparse
import statistics
import sys
from pathlib import Path

from pack_speed import MMA_ONLY, OFF, Comfy, node, say, served, survived, workflow, write_empty_profile

STEPS = 30


def wan_720p(tiny, steps=STEPS, *patches):
    graph = workflow("wan", tiny)
    graph["latent"]["inputs"] |= {} if tiny else {"width": 1280, "height": 720}
    graph["model"]["inputs"]["heads"] = 2 if tiny else 40
    graph["sampler"]["inputs"]["steps"] = steps
    for number, (kind, inputs) in enumerate(patches):
        graph[f"patch{number}"] = node(kind, model=graph["sampler"]["inputs"]["model"], **inputs)
        graph["sampler"]["inputs"]["model"] = [f"patch{number}", 0]
    return graph


class Runs:
    """Times whole samplings, and prints each beside ComfyUI's own."""

    def __init__(self, comfy, tiny):
        self._comfy, self._tiny = comfy, tiny
        self._own_seconds = self._sampler = self._options = None

    def without_the_node(self, title, *patches):
        """The node's clock leaves out the first step, which is a real pass in every arm and is added back."""
        with survived(title):
            steps = self._comfy.run(wan_720p(self._tiny, STEPS, *patches), OFF)["steps"]
            real = [seconds for seconds in steps if seconds > max(steps) / 3]
            self._print(title, sum(steps) + statistics.median(real), len(real) + 1, statistics.median(real), "")

    def survey(self):
        """The reference run of a tuning, whose replays try each lever as a user's would."""
        run = self._comfy.run(wan_720p(self._tiny), MMA_ONLY | {"tuning": {"survey": True}})
        (measured,) = run["samplers"]
        self._sampler, self._options = measured["sampler"], measured["survey"]["options"]
        self._print("the node, untuned", measured["seconds"], STEPS, statistics.median(run["steps"]), served(run))
        say(f"replays took {measured['survey']['seconds']:.1f} s; left out: {measured['survey']['obstacles']}")
        for option in self._options:
            if len(option["levers"]) == 1 and "forecast" not in option["levers"]:
                say(f"  predicted for {option['levers']}: {option['seconds']:.2f} s, error {option['error']:.2g}")

    def forecast(self, passes):
        settings = (option["levers"].get("forecast") for option in self._options)
        return {"forecast": next(setting for setting in settings if setting and len(setting["passes"]) == passes)}

    def with_levers(self, title, levers):
        with survived(title):
            tuning = {"samplers": [self._sampler | {"levers": levers}]}
            run = self._comfy.run(wan_720p(self._tiny), MMA_ONLY | {"tuning": tuning})
            (measured,), passes = run["samplers"], run["samplers"][0]["passes"]
            usual = statistics.median(sorted(run["steps"])[1 - passes :])
            stood_down = [use for use in run["counts"]["levers"] if use["obstacle"]]
            self._print(title, measured["seconds"], passes, usual, f"{served(run)} {stood_down or ''}")

    def _print(self, title, seconds, passes, usual, detail):
        self._own_seconds = self._own_seconds or seconds
        say(f"{title}: {seconds:.2f} s, {self._own_seconds / seconds:.2f}x, {passes} passes of {usual:.3f} s; {detail}")


def measure(comfy, options):
    write_empty_profile(options.folder / ".sageup/profile.json", comfy.until("/benchmark/figures")["fingerprint"])
    for _measuring_and_warming_up in range(2):
        comfy.run(wan_720p(options.tiny, 1), MMA_ONLY)
    runs = Runs(comfy, options.tiny)
    runs.without_the_node("ComfyUI's own")
    runs.survey()
    comfy.request("/benchmark/force-share", {})
    for passes, share in zip(options.passes, options.shares, strict=True):
        forecast, sparse = runs.forecast(passes), {"sparse": {"tolerance": share}}
        runs.with_levers(f"forecast {passes} + sparse {share}", forecast | sparse)
        late = {"sparse": {"tolerance": share, "late": True}}
        runs.with_levers(f"forecast {passes} + sparse {share}, early steps dense", forecast | late)
    forecast, sparse = runs.forecast(options.passes[0]), {"sparse": {"tolerance": options.shares[0]}}
    runs.with_levers("forecast alone", forecast)
    runs.with_levers("sparse alone", sparse)
    for name in ("fp16", "int8"):
        runs.with_levers(f"forecast + sparse + {name}", forecast | sparse | {name: {}})
    kitchen = "ModelAttentionBackend", {"attention": "comfy kitchen attention"}
    for threshold in (3, 0.2):  # its boldest, and its default
        cache = {"reuse_threshold": threshold, "start_percent": 0.15, "end_percent": 0.95, "verbose": False}
        runs.without_the_node(f"EasyCache at {threshold} with comfy-kitchen", kitchen, ("EasyCache", cache))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiny", action="store_true", help="a small model, to try the set-up on a CPU")
    parser.add_argument("--passes", type=int, nargs="+", default=[8, 15])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.13, 0.29])
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])
    comfy = Comfy(options.folder, "tune", words[split + 1 :])
    try:
        measure(comfy, options)
    finally:
        comfy.stop()


if __name__ == "__main__":
    main()
