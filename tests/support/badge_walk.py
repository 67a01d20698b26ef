"""A seeded walk of the badge in Chromium, beside a real ComfyUI and a model of what is true."""

import json
import random
import uuid
from dataclasses import replace
from pathlib import Path

from sageup_protocol.jobs import JOBS_FILE
from sageup_protocol.profile import PROFILE_FILE
from tests.support.world import command_says

ON_A_CARD = Path(__file__).parents[1] / "cases/card-records"
"""What the node wrote of five jobs on an H100."""
_OF_TEST = {"none": "untested", "other card": "other-card"}
_OF_JOB = {"graph off": "graph-off", "graph absent": "graph-unmet"}
_REMARKS = {"cached": "ComfyUI remembered", "fail": "error in the node pause", "cancel": "was cancelled"}
_BADGE, _PANEL = "document.querySelector('#sageup-badge')", "document.querySelector('#sageup-panel')"


class BadgeWalk:
    def __init__(self, scene, tab, seed):
        self.scene, self.tab, self.random = scene, tab, random.Random(seed)
        self.is_on, self.is_reached, self.test = True, True, "passed"
        self.last_job = self.last_work = self.sampled = None
        self.trail, self.causes = [], set()

    def run(self, steps):
        self.tab.call("Network.enable")
        self.tab.wait(f"{_BADGE}.dataset.cause && {_BADGE}.closest('#sageup-slot') !== null")
        weights = {self.job: 6, self.card_job: 1, self.switch: 3, self.test_changes: 2, self.link: 1, self.resize: 1}
        for _ in range(steps):
            (step,) = self.random.choices(list(weights), list(weights.values()))
            self.trail.append(step.__name__)
            step()
            self._check()

    @property
    def cause(self):
        if not self.is_on:
            return "off"
        if self.test in _OF_TEST:
            return _OF_TEST[self.test]
        return "job-failed" if self.last_job == "fail" else _OF_JOB.get(self.last_work, "working")

    def job(self):
        kinds = ["plain", "graph off", "graph absent", "fail", "cancel", *["cached"] * 2 * bool(self.sampled)]
        kind = self.last_job = self.random.choice(kinds)
        backend = {"graph off": "off", "graph absent": "sageattn3"}.get(kind)
        graph = self.scene.graph(**{"SageUpAttention": {"backend": backend, "quality": "auto"}} if backend else {})
        graph["5"]["inputs"]["seed"] = len(self.trail)
        graph = self.sampled if kind == "cached" else graph
        # A node after the sampler, as an upscale would be, that is new each time.
        then = kind if kind in ("fail", "cancel") else uuid.uuid4().hex
        graph["after"] = {"class_type": "pause", "inputs": {"image": ["6", 0], "seconds": 0, "then": then}}
        graph["7"]["inputs"]["images"] = ["after", 0]
        job = self.scene.queue(graph, afresh=False)
        self.scene.wait(lambda: self.scene.comfy.request(f"/history/{job}").get(job))
        if kind not in _REMARKS:
            self.last_work = kind if self.is_on else "plain"
        self.sampled = None if kind in ("fail", "cancel") else graph

    def card_job(self):
        recorded = JOBS_FILE.read(ON_A_CARD)
        job = self.random.choice(recorded.latest)
        JOBS_FILE.write(self.scene.layout.state_dir, replace(recorded, latest=(job,), last=job))
        self.last_job = self.last_work = "on a card"

    def switch(self):
        self.is_on, self.sampled = not self.is_on, None
        if self.is_reached and self.random.random() < 0.7:
            self.tab.click("#sageup-badge")
            self.tab.click("#sageup-panel [name=enabled]")
            self.tab.wait(f"({_BADGE}.dataset.state === 'off') !== {json.dumps(self.is_on)}")
            self.tab.value("document.querySelector('#sageup-panel select').focus()")
            self.tab.call("Input.dispatchKeyEvent", type="keyDown", key="Escape", windowsVirtualKeyCode=27)
            self.tab.wait(f"!{_PANEL}.matches(':popover-open')", 10)
        else:
            command_says("node", self.scene.root, "--on" if self.is_on else "--off")

    def test_changes(self):
        self.test = "passed" if self.test in _OF_TEST else self.random.choice(list(_OF_TEST))
        self.sampled, state = None, self.scene.layout.state_dir
        self.scene.measure()
        if self.test == "other card":
            PROFILE_FILE.write(
                state, replace(made := PROFILE_FILE.read(state), fingerprint={**made.fingerprint, "gpu": "H"})
            )
        elif self.test == "none":
            (state / PROFILE_FILE.name).unlink()

    def link(self):
        """To the page, this is ComfyUI being stopped or started again. The user tries the switch just too late."""
        self.is_reached ^= True
        self.tab.call("Network.setBlockedURLs", urls=[] if self.is_reached else ["*/sageup/*"])
        if not self.is_reached:
            self.tab.value("document.querySelector('#sageup-panel [name=enabled]')?.click()")

    def resize(self):
        width = self.random.choice([960, 1366])
        self.tab.call("Emulation.setDeviceMetricsOverride", width=width, height=768, deviceScaleFactor=1, mobile=False)

    def _check(self):
        tab, shown = self.tab, self.cause if self.is_reached else "no-answer"
        self.scene.comfy.request("/sageup/badge")  # answers once the job's records are stored
        said = command_says("status", self.scene.root)
        assert said["node_cause"] == self.cause, self.trail
        self.causes.add(shown)
        tab.value("window.dispatchEvent(new Event('focus'))")
        headline = said["headline"] if self.is_reached else "ComfyUI does not answer"
        tab.wait(f"{_BADGE}.dataset.cause === '{shown}' && {_BADGE}.title === {json.dumps(headline)}", 20)
        for kind, remark in _REMARKS.items():
            expected = json.dumps(self.is_reached and kind == self.last_job)
            tab.wait(f"{_PANEL}.textContent.includes({json.dumps(remark)}) === {expected}", 20)
        assert "That did not work" not in tab.value(f"{_PANEL}.textContent"), self.trail
        assert tab.value(f"Boolean({_PANEL}.querySelector('[name=enabled]'))") == self.is_reached
        for part in (_BADGE, "document.querySelector('[data-testid=queue-button]')"):
            tab.wait(f"(({{left, right}}) => 0 < left && right <= innerWidth)({part}.getBoundingClientRect())", 20)
