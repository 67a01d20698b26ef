"""Starts ComfyUI the way that its owner would, and waits for a running one to be closed."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

from app.changes.holders import find_holders
from app.changes.sites import site_of
from app.comfy.launchers import is_superseded, repaired_path
from app.comfy.stale_launchers import stale_launchers
from app.core.children import start_for_the_user
from app.core.errors import SageUpError
from app.core.events import Monitor, Stage
from app.core.i18n import _
from app.core.machine import Layout, Machine

_OWN_LAUNCHERS = {"desktop": "Comfy Desktop", "stability-matrix": "Stability Matrix", "pinokio": "Pinokio"}
_EARLY_EXIT_SECONDS = 2.0
_POLL_SECONDS = 0.5


def start_comfyui(machine: Machine) -> str:
    """Returns what to tell the user, who may have to start it elsewhere."""
    layout = machine.layout
    assert layout is not None
    if launcher := _OWN_LAUNCHERS.get(layout.kind):  # only they know its models folder and its flags
        return _("Start this ComfyUI from {launcher}, as you always do.").format(launcher=launcher)
    if find_holders(layout.root, site_of(layout)):
        return _("ComfyUI is already running. Look for its tab in your browser.")
    has_card = machine.gpu is not None and "+cpu" not in machine.packages.get("torch", "")
    advice = _("Start it the way you usually do, to see its own message.")
    try:
        process = start_for_the_user(launch_command(layout, has_card), cwd=layout.root)
    except OSError as error:
        raise SageUpError(_("ComfyUI could not be started: {reason}.").format(reason=error.strerror), advice) from error
    with contextlib.suppress(subprocess.TimeoutExpired):
        if process.wait(_EARLY_EXIT_SECONDS):
            raise SageUpError(_("ComfyUI closed again at once."), advice)
    return _("ComfyUI is starting. It opens in your browser when it is ready.")


def launch_command(layout: Layout, has_card: bool, *, windows: bool = sys.platform == "win32") -> list[str | Path]:
    """To be run in the install's root."""
    names = ("run_nvidia_gpu.bat", "Start ComfyUI.bat", "run_amd_gpu.bat") if has_card else ("run_cpu.bat",)
    mended = {each.path.name: each.copy_path.name for each in stale_launchers(layout.root, site_of(layout))}
    for name in (mended.get(name, name) for name in names if windows):
        if (own := layout.root / name).is_file():
            launcher = repaired_path(own) if is_superseded(own) else own
            # By its relative name, since cmd would trip over & and % in the folder's.
            return [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c", f".\\{launcher.name}"]
    return [layout.python, "-s", layout.comfy_dir / "main.py", "--auto-launch", *([] if has_card else ["--cpu"])]


def wait_until_ended(pids: list[int], monitor: Monitor) -> None:
    def alive(pid: int) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    monitor.emit(Stage(_("Waiting for you to close ComfyUI")))
    while any(map(alive, pids)):
        monitor.cancelled.wait(_POLL_SECONDS)
        monitor.check_cancelled()
