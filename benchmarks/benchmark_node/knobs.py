"""Each public function is a knob: it yields the patches that hold for one job."""

import collections
import cProfile
import math
import os
import pstats
import sys
import time
from unittest.mock import Mock, patch

import comfy.model_base
import comfy.ops
import torch
from torch.nn.attention import SDPBackend

figures = collections.Counter()
"""What knobs and nodes have found in this job."""
_EVENTS = ("job_started", "node_started", "node_gave", "node_ended", "steps_started", "step_ended", "steps_ended")


def only_attention():
    yield patch("sageup_node.events.RunningJob.allows", lambda job, lever: lever == "attention")


def hopper():
    """Lets every backend compete, also those that an RTX card lacks."""
    yield patch.dict(os.environ, SAGEUP_BACKENDS="")


def cudnn():
    """Gives ComfyUI's own attention another exact kernel."""
    yield patch.object(comfy.ops, "SDPA_BACKEND_PRIORITY", [SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], create=True)


def int8_vae():
    """Ignores the verdict of the VAE's check, which random weights fail."""
    yield patch("sageup_runtime.conv.coding.LEAST_DECIBELS", 0)


def int8_layers():
    """At any position, faster or not."""
    lever = sys.modules["sageup_node.levers.weights"]
    yield patch.dict(lever._INT8_ERRORS, dict.fromkeys(("exact", "balanced"), lever._INT8_ERRORS["faster"]))
    yield patch.object(lever, "OPERATION", Mock(ranking=lambda *_: [lever.INT8]))


def passes(pattern):
    """`passes=xxx.x..x` skips the steps with a dot, since random weights cannot earn a skip."""

    def may_skip(forecaster, *unused):
        return len(forecaster._passes) == 2 and pattern[forecaster.calls - 1] == "."

    yield patch("sageup_node.dial.forecast.Forecaster._may_skip", may_skip)
    yield patch("sageup_node.dial.forecast._STRAYING", math.inf)


def shares(mild, bold):
    """`shares=0.5/0.4` keeps these shares of the key blocks, at a tolerance up to 0.05 and above it."""
    stock = sys.modules["sageup_kernels"].sparse_attention

    def with_share(*tensors, tolerance, **rest):
        return stock(*tensors, share=float(mild if tolerance <= 0.05 else bold), **rest)

    yield patch("sageup_kernels.sparse_attention", with_share)
    yield patch("sageup_runtime.attention.sparse.error_limit", lambda *_: math.inf)


def profiled():
    """Prints to ComfyUI's log where the processor's time goes in each pass."""
    apply_model = comfy.model_base.BaseModel.apply_model

    def profiled_pass(*args, **kwargs):
        with cProfile.Profile() as profile:
            out = apply_model(*args, **kwargs)
        pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(90)
        sys.stdout.flush()
        return out

    yield patch.object(comfy.model_base.BaseModel, "apply_model", profiled_pass)


def unrecorded():
    yield patch("sageup_node.timeline.watch.TimelineWatch.job_started", lambda *_: None)


def timed_recording():
    """Finds `recording`, the seconds in the timeline's own code, and `waits`, its waits for the card inside a pass."""
    watch, synchronize = sys.modules["sageup_node.timeline.watch"], torch.cuda.Stream.synchronize
    apply_model = comfy.model_base.BaseModel.apply_model

    def watched_wait(stream):
        figures["waits"] += "stopwatch" in sys._getframe(1).f_code.co_filename
        return synchronize(stream)

    def watched_pass(*args, **kwargs):
        with patch.object(torch.cuda.Stream, "synchronize", watched_wait):
            return apply_model(*args, **kwargs)

    yield patch.object(comfy.model_base.BaseModel, "apply_model", watched_pass)
    yield _timed(watch.timeline, "sampling_of")
    yield from (_timed(watch.TimelineWatch, name) for name in (*_EVENTS, "finish"))


def _timed(owner, name):
    stock = getattr(owner, name)

    def call(*args):
        began = time.perf_counter()
        try:
            return stock(*args)
        finally:
            figures["recording"] += time.perf_counter() - began

    return patch.object(owner, name, call)
