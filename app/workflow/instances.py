"""Finds this install's running ComfyUI, or starts one that writes only to a scratch folder."""

import contextlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from app.changes.holders import find_holders
from app.changes.sites import site_of
from app.comfy.flags import Flags, as_words, known_flags, parse_flags
from app.core.children import started
from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.core.machine import Layout
from app.core.resources import cache_dir
from app.verify.probe import last_error
from app.verify.startup import scratch_flags
from app.workflow.client import Comfy, Gone

START_SECONDS = 600
_POLL_SECONDS = 0.2
_SCRATCH = "sageup-compare-"
_LOOPBACK = {"127.0.0.1": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::1": "[::1]", "::": "[::1]"}
# These would open it to others, write to the user's files, or let the Manager install packages.
_NEVER_PASSED_ON = frozenset(
    {"--auto-launch", "--tls-keyfile", "--tls-certfile", "--enable-cors-header", "--multi-user", "--verbose"}
    | {"--enable-manager", "--enable-manager-legacy-ui", "--disable-manager-ui", "--enable-assets"}
    | {"--quick-test-for-ci"}
)


@dataclass(frozen=True)
class Running:
    flags: Flags
    start_folder: Path
    comfy: Comfy | None
    """None if it cannot be reached on this PC's own address."""


def find_running(layout: Layout) -> Running | None:
    """Only ports of this install's own processes are asked."""
    found = []
    for holder in find_holders(layout.root, site_of(layout)):
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(holder.pid)
            words, folder = process.cmdline(), Path(process.cwd())
            main = next((index for index, word in enumerate(words) if word.endswith("main.py")), None)
            if main is None or (folder / words[main]).resolve().parent != layout.comfy_dir.resolve():
                continue
            if not any(_SCRATCH in word for word in words):
                ports = (one.laddr for one in process.net_connections("tcp") if one.status == psutil.CONN_LISTEN)
                servers = (Comfy(port, _LOOPBACK[host]) for host, port in filter(None, ports) if host in _LOOPBACK)
                found.append(
                    Running(parse_flags(words[main + 1 :]), folder, next(filter(Comfy.answers, servers), None))
                )
    return min(found, key=lambda running: running.comfy is None, default=None)


@contextlib.contextmanager
def own_comfy(
    layout: Layout,
    flags: Flags,
    monitor: Monitor,
    *,
    start_folder: Path | None = None,
    web_page: bool = False,
    env: Mapping[str, str] | None = None,
) -> Iterator[Comfy]:
    """Runs for the length of the block."""
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, ignore_cleanup_errors=True) as folder:
        scratch, port, known = Path(folder), _free_port(), known_flags(layout)
        ours = scratch_flags(scratch) | {"--listen": ["127.0.0.1"], "--port": [str(port)]}
        if not web_page:
            ours["--front-end-root"] = [str(scratch / "temp")]
        passed_on = {name: values for name, values in flags.items() if name not in _NEVER_PASSED_ON}
        arguments = as_words(passed_on | {name: values for name, values in ours.items() if name in known})
        command: list[str | Path] = [layout.python, "-s", layout.comfy_dir / "main.py", *arguments]
        environment = {"SAGEUP_CACHE_DIR": str(cache_dir().absolute()), **(env or {})}
        log, comfy = scratch / "comfyui.log", Comfy(port)
        with log.open("wb") as output, contextlib.ExitStack() as stack:
            try:
                process = stack.enter_context(
                    started(command, output, cwd=start_folder or layout.root, env=environment)
                )
            except OSError as error:
                raise _did_not_start(str(error)) from error
            _wait_for(comfy, process, log, monitor)
            try:
                yield comfy
            except Gone as error:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(2)
                raise Gone(_last_words(log)) from error
            finally:
                with contextlib.suppress(Gone):
                    comfy.request("/sageup/farewell", {}, seconds=5)


def _wait_for(comfy: Comfy, process: subprocess.Popen[bytes], log: Path, monitor: Monitor) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not comfy.answers():
        if process.poll() is not None:
            raise _did_not_start(_last_words(log))
        if time.monotonic() > deadline:
            raise _did_not_start(_("It did not finish within the time limit."))
        monitor.cancelled.wait(_POLL_SECONDS)
        monitor.check_cancelled()


def _did_not_start(reason: str) -> SageUpError:
    return SageUpError(
        _("ComfyUI did not start for the test: {reason}").format(reason=reason),
        _("Start ComfyUI the way you usually do, leave it open, and try again."),
    )


def _last_words(log: Path) -> str:
    return last_error(log.read_bytes()[-100_000:].decode("utf-8", "replace"))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
