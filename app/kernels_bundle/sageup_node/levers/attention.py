"""Faster attention. All that needs the kernels is imported when a job begins, so that this loads without them."""

import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from sageup_node.comfy.modules import LoadedModules
from sageup_node.events import ModelPass, Proceed, RunningJob, SamplerCall
from sageup_node.levers.lever import Lever
from sageup_protocol.settings import NodeSettings

if TYPE_CHECKING:
    from sageup_node.comfy.attention import RoutedAttention


class AttentionLever(Lever):
    def __init__(self) -> None:
        self.routed: RoutedAttention | None = None
        self.active: RoutedAttention | None = None
        """The same, while a job runs with the node switched on."""
        self._modules = LoadedModules()
        self._compiled_for: tuple[bool, bool] | None = None
        self._notes: list[str] = []

    def settings_changed(self, settings: NodeSettings) -> None:
        """Resets torch.compile when a switch has changed, since ComfyUI's compiled models would not notice."""
        switches = settings.enabled, settings.keep_workflow_choice
        if self._compiled_for not in (None, switches) and "torch._dynamo" in sys.modules:
            torch._dynamo.reset_code_caches()  # a whole reset imports the compiler, which takes seconds
        self._compiled_for = switches

    def job_started(self, job: RunningJob) -> None:
        self.active, self._notes = None, ["no-kernels"]
        from sageup_node import packs
        from sageup_node.comfy import direct_calls
        from sageup_node.comfy.attention import RoutedAttention
        from sageup_runtime.attention.ranking import Policy

        routed = self.routed = self.routed or RoutedAttention(job.folder)
        # Models and packs load in any order, and some only when first used.
        direct_calls.reach(routed, self._modules.new() + self._modules.of_packs)
        left_alone = packs.adapt_all(routed, self._modules.of_packs)
        if not job.settings.enabled:
            self._notes = ["off"]
            return
        allowed = job.asked.get("backends") or os.environ.get("SAGEUP_BACKENDS", "").replace(",", " ").split()
        keeps_choice = job.settings.keep_workflow_choice
        routed.begin(Policy(job.settings.quality, frozenset(allowed) or None), keep_workflow_choice=keeps_choice)
        self.active = routed
        nodes = {node.get("class_type") for node in job.workflow.values()}
        self._notes = ["pack-changed"] if nodes & left_alone else []
        if keeps_choice and nodes & packs.CHOOSING_NODES:
            routed.notes.add("own-override")

    def job_ended(self, job: RunningJob) -> None:
        routed, self.active = self.active, None
        job.counts = replace(job.counts, notes=tuple(self._notes))
        if routed:
            routed.end()
            served, notes = tuple(routed.router.counts()), (*self._notes, *sorted(routed.notes))
            if served and routed.asked_backends - {row.backend for row in served}:
                notes = (*notes, "graph-unmet")
            if not served and not notes and job.ending == "success":  # a job that was cut short proves nothing
                notes = ("no-calls" if routed.saw_a_pass else "no-model",)
            job.counts = replace(job.counts, served=served, notes=notes)
            job.report(saved=routed.router.saved_seconds())

    def around_sampling(self, call: SamplerCall, proceed: Proceed[SamplerCall]) -> Any:
        return self.active.sampling(lambda: proceed(call)) if self.active else proceed(call)

    def around_pass(self, call: ModelPass, proceed: Proceed[ModelPass]) -> Any:
        if self.active is None:
            return proceed(call)
        return self.active.model_pass(call.model, call.options, lambda options: proceed(call.with_options(options)))

    def ending_on_purpose(self) -> None:
        if self.routed:
            self.routed.router.evidence.expect_to_be_ended()


LEVER = AttentionLever()
