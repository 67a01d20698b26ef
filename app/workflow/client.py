"""Talks to one ComfyUI on this PC."""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any

import httpx
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.workflow.comparison import MeasuredRun
from app.workflow.files import Graph, as_graph
from app.workflow.refusals import failure, refusal

PROTOCOL = 1
_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 120


class Gone(SageUpError):
    def __init__(self, last_words: str = "") -> None:
        what = _("ComfyUI stopped in the middle of the test.")
        super().__init__(f"{what} {last_words}".strip(), _("Check that the workflow runs in ComfyUI, then try again."))


class Comfy:
    def __init__(self, port: int, host: str = "127.0.0.1") -> None:
        self.address = f"http://{host}:{port}"

    def request(self, path: str, body: object = None, *, seconds: float = _ANSWER_SECONDS) -> Any:
        """POSTs if there is a body. None if there is no such page."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        try:
            # A proxy from the user's settings must not see, or block, what stays on this PC.
            with httpx.Client(trust_env=False, verify=False, timeout=seconds) as http:
                response = http.request(method, self.address + path, content=content)
        except httpx.HTTPError as error:
            raise Gone from error
        try:
            return response.json()
        except ValueError:
            return None

    def answers(self) -> bool:
        with contextlib.suppress(Gone):
            stats = self.request("/system_stats", seconds=5)
            return isinstance(stats, dict) and "system" in stats
        return False

    def has_node(self) -> bool:
        return bool(self.request("/sageup/hello") == {"protocol": PROTOCOL})

    def is_idle(self) -> bool:
        return not any(self.request("/queue").values())

    def last_graph(self) -> Graph | None:
        """The graph of the newest job that made something, apart from our own."""
        for job in reversed((self.request("/history?max_items=20") or {}).values()):
            worked = job.get("outputs") and (job.get("status") or {}).get("status_str") == "success"
            if worked and "sageup" not in job["prompt"][3]:
                return as_graph(job["prompt"][2])
        return None

    def run(
        self,
        graph: Graph,
        arm: Mapping[str, object],
        monitor: Monitor,
        *,
        time_limit: float,
        on_step: Callable[[int, int], None] = lambda done, total: None,
        stepping: Collection[str] = (),
    ) -> tuple[str, MeasuredRun]:
        """The job's id and what the node measured. However it ends, the job leaves the queue and the history.

        `on_step` hears of the progress of the `stepping` nodes, or of any node if none is named.
        """
        client = uuid.uuid4().hex
        address = f"{self.address.replace('http', 'ws', 1)}/ws?clientId={client}"
        try:
            with connect(address, proxy=None, max_size=None, ping_interval=None, close_timeout=1) as events:
                reply = self.request("/prompt", {"prompt": graph, "client_id": client, "extra_data": {"sageup": arm}})
                job = (reply or {}).get("prompt_id")
                try:
                    if job is None or reply.get("node_errors"):
                        raise refusal(reply or {}, graph)
                    _follow(events, job, graph, monitor, time.monotonic() + time_limit, on_step, stepping)
                    measured = self.request(f"/sageup/trials/{job}")
                finally:
                    if job:
                        self._withdraw(job)
        except (OSError, WebSocketException) as error:
            raise Gone from error
        if not measured:
            raise SageUpError(_("SageUp's node could not time this ComfyUI."), _("Update SageUp and try again."))
        return job, measured

    def forget(self, *jobs: str) -> None:
        """Lets the node free the frames of these jobs."""
        with contextlib.suppress(Gone):
            self.request("/sageup/forget", {"jobs": jobs}, seconds=5)

    def setting(self) -> tuple[str, str, str]:
        """The names of the card, and the versions of ComfyUI and PyTorch."""
        stats = self.request("/system_stats")
        system, device = stats["system"], stats["devices"][0]["name"].partition(" : ")[0].split(" ", 1)[-1]
        return device, str(system.get("comfyui_version")), str(system.get("pytorch_version"))

    def _withdraw(self, job: str) -> None:
        def is_running() -> bool:
            return any(entry[1] == job for entry in self.request("/queue", seconds=5)["queue_running"])

        with contextlib.suppress(Gone):
            self.request("/queue", {"delete": [job]}, seconds=5)
            if is_running():  # an older ComfyUI ignores the id, and would stop the user's own job
                self.request("/interrupt", {"prompt_id": job}, seconds=5)
                deadline = time.monotonic() + 3
                while is_running() and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
            self.request("/history", {"delete": [job]}, seconds=5)


def _follow(
    events: ClientConnection,
    job: str,
    graph: Graph,
    monitor: Monitor,
    deadline: float,
    on_step: Callable[[int, int], None],
    stepping: Collection[str],
) -> None:
    while time.monotonic() < deadline:
        monitor.check_cancelled()
        try:
            frame = events.recv(_POLL_SECONDS)
        except TimeoutError:
            continue
        event = json.loads(frame) if isinstance(frame, str) else {}
        kind, data = event.get("type"), event.get("data")
        if not isinstance(data, dict) or data.get("prompt_id") != job:
            continue
        if kind == "progress" and (not stepping or str(data.get("node")).partition(".")[0] in stepping):
            on_step(int(data["value"]), int(data["max"]))
        elif kind == "execution_error":
            raise failure(data, graph)
        elif kind == "execution_interrupted":
            raise SageUpError(_("The test was stopped from inside ComfyUI."), _("Start it again when you are ready."))
        elif kind == "executing" and data.get("node") is None:
            return
    raise SageUpError(
        _("The workflow did not finish within the time limit."), _("Try it with fewer steps or a smaller size.")
    )
