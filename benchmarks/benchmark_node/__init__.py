"""The custom node through which benchmarks turn knobs inside ComfyUI, and read the last job's figures."""

import contextlib
import itertools
import json
import statistics
import time
from pathlib import Path
from unittest.mock import patch

import comfy.model_base
import execution
import torch
from aiohttp import web
from server import PromptServer

from . import graph_nodes, knobs

NODE_CLASS_MAPPINGS = graph_nodes.NODE_CLASS_MAPPINGS
pass_starts = []


def watch_jobs(request):
    """Goes around SageUp's patches once all nodes have loaded."""
    with_sageup, apply_model = execution.PromptExecutor.execute, comfy.model_base.BaseModel.apply_model

    def marked(*args, **kwargs):
        if torch.cuda.is_initialized():
            pass_starts.append(torch.cuda.Event(enable_timing=True))
            pass_starts[-1].record()
        return apply_model(*args, **kwargs)

    def execute(self, prompt, job, extra_data, *args):
        pass_starts.clear()
        knobs.figures.clear()
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        with contextlib.ExitStack() as stack:
            stack.enter_context(patch.object(comfy.model_base.BaseModel, "apply_model", marked))
            for name, value in extra_data.get("knobs", {}).items():
                for change in getattr(knobs, name)(*value.split("/") if value else ()):
                    stack.enter_context(change)
            began = time.perf_counter()
            with_sageup(self, prompt, job, extra_data, *args)
            # As in ComfyUI's log. A client hears of the end only after the garbage collection that follows some jobs.
            knobs.figures["job"] = time.perf_counter() - began

    if with_sageup.__module__ != __name__:
        execution.PromptExecutor.execute = execute
    return request


PromptServer.instance.add_on_prompt_handler(watch_jobs)


@PromptServer.instance.routes.get("/benchmark/last")
async def last_job(request):
    """`pass` leaves out the first, in which layers are loaded and merged."""
    passes = [one.elapsed_time(other) / 1000 for one, other in itertools.pairwise(pass_starts[1:])]
    counts = json.loads(Path(".sageup/node-last-run.json").read_bytes())
    served = [f"{row['backend']} {row['calls']} {row['reason']}" for row in counts["served"]]
    served += [f"{use['lever']} {use['obstacle'] or use['done'] or ''}" for use in counts["levers"]]
    peak = torch.cuda.max_memory_allocated() >> 20 if torch.cuda.is_initialized() else 0
    figures = {"pass": statistics.median(passes or [0]), "peak": peak, "served": ", ".join(map(str.strip, served))}
    return web.json_response(figures | knobs.figures)
