"""Starts a throwaway ComfyUI with `benchmark_node/` in it, and runs jobs there. For ComfyUI's own Python.

An arm is `ComfyUI` or a position of the dial, followed by any knobs of `benchmark_node/knobs.py`: `balanced+hopper`.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

import aiohttp

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

OFF = "ComfyUI"
RTX_BACKENDS = "sageup-mma,sdpa-flash,sdpa-efficient,comfy-kitchen,pytorch"
_NODE_FILES = ("tests/support/comfy_model_nodes.py", "tests/models/shapes_nodes.py")
_PATIENCE_SECONDS = 240
_BEGAN = time.monotonic()


def say(text):
    print(f"[{time.monotonic() - _BEGAN:5.1f} s] {text}", flush=True)


@contextlib.contextmanager
def survived(part):
    """One failure is not to cost the figures of the other parts."""
    try:
        yield
    except Exception as error:
        say(f"{part} failed: {error!r}"[:700])


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def new_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a throwaway ComfyUI with ComfyUI-GGUF, tested by `sageup install`")
    parser.add_argument("--tiny", action="store_true", help="small models, to try the set-up on a CPU")
    return parser


def parse(parser):
    """The words after `--` are ComfyUI's flags."""
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])
    options.folder, options.flags = options.folder.resolve(), words[split + 1 :]
    return options


@contextlib.contextmanager
def started(options, name, *flags, **environment):
    """Does not wait for the start. Attention uses only the instructions that an RTX card has."""
    packs = options.folder / "custom_nodes"
    shutil.copytree(ROOT / "benchmarks/benchmark_node", packs / "benchmark_node", dirs_exist_ok=True)
    for file in _NODE_FILES:
        shutil.copy(ROOT / file, packs)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "main.py", *options.flags, *flags, *["--cpu"] * options.tiny, "--port", str(port)]
    command += ["--cache-lru", "60", "--disable-api-nodes", "--database-url", "sqlite:///:memory:"]
    environment = {"SAGEUP_BACKENDS": RTX_BACKENDS} | os.environ | environment
    with tempfile.TemporaryDirectory() as no_page, (options.folder / f"benchmark-{name}.log").open("wb") as log:
        command += ["--front-end-root", no_page]
        with subprocess.Popen(command, cwd=options.folder, env=environment, stdout=log, stderr=log) as process:
            try:
                yield Comfy(process, port)
            finally:
                process.kill()


def forgive_crashes(folder):
    """A benchmark that was killed in mid-call looks like a crash, and the next would run without that backend."""
    for marker in folder.glob(".sageup/node-v1-*.marker"):
        marker.unlink()


class Comfy:
    def __init__(self, process, port):
        self._process, self._address = process, f"http://127.0.0.1:{port}"

    def request(self, path, body=None):
        """Waits while ComfyUI is starting."""
        data, deadline = None if body is None else json.dumps(body).encode(), time.monotonic() + _PATIENCE_SECONDS
        request = urllib.request.Request(self._address + path, data, {"Content-Type": "application/json"})
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                with urllib.request.urlopen(request, timeout=_PATIENCE_SECONDS) as answer:
                    return json.loads(answer.read() or "null")
            except urllib.error.HTTPError as error:
                raise RuntimeError(error.read()) from error
            except urllib.error.URLError:
                time.sleep(0.1)
        raise RuntimeError("ComfyUI has stopped, or hangs")

    def run(self, graph, arm):
        """The seconds of the job and of each node, with the figures of `benchmark_node/`."""
        position, *knobs = arm.split("+")
        is_on = position != OFF
        self.request("/sageup/settings", {"enabled": is_on, "quality": position if is_on else "balanced"})
        seconds = asyncio.run(self._timed(graph, dict(knob.partition("=")[::2] for knob in knobs)))
        self.request("/sageup/badge")  # answers once the job's records are stored
        return {**seconds, **self.request("/benchmark/last")}

    async def _timed(self, graph, knobs):
        client, seconds, running = uuid.uuid4().hex, collections.Counter(), None
        patience = aiohttp.ClientWSTimeout(ws_receive=_PATIENCE_SECONDS)
        async with (
            aiohttp.ClientSession(self._address) as http,
            http.ws_connect("/ws", timeout=patience, params={"clientId": client}) as events,
        ):
            since, request = time.perf_counter(), {"prompt": graph, "client_id": client, "extra_data": {"knobs": knobs}}
            reply = await (await http.post("/prompt", json=request)).json()
            if "prompt_id" not in reply or reply["node_errors"]:
                raise RuntimeError(str(reply)[:600])
            async for frame in events:
                event = json.loads(frame.data) if isinstance(frame.data, str) else {}
                if event.get("type") == "execution_error":
                    raise RuntimeError(event["data"]["exception_message"][:600])
                if event.get("type") == "executing" and event["data"].get("prompt_id") == reply["prompt_id"]:
                    seconds[running] += time.perf_counter() - since
                    running, since = event["data"]["node"], time.perf_counter()
                    if running is None:
                        return seconds
        raise RuntimeError("ComfyUI has stopped")
