"""Starts ComfyUI the way that its owner would, and waits for a running one to be closed."""

import contextlib
import subprocess

from app.comfy import control
from app.comfy.comfyui import read_comfyui
from app.comfy.managers import manager_of
from app.core.errors import SageUpError
from app.core.events import Monitor, Stage
from app.core.i18n import _
from app.core.machine import Machine

_EARLY_EXIT_SECONDS = 2.0
_POLL_SECONDS = 0.5


def start_comfyui(machine: Machine) -> str:
    """Starts ComfyUI. Returns what to tell the user, who may have to start it elsewhere."""
    assert machine.layout is not None
    if manager := manager_of(machine.layout):  # it would not know of a ComfyUI that we started
        return _("Start this ComfyUI from {launcher}, as you always do.").format(launcher=manager)
    if control.watch(machine.layout).phase is not control.Phase.STOPPED:
        return _("ComfyUI is already running. Look for its tab in your browser.")
    comfyui = read_comfyui(machine.layout)  # its launcher may have been edited since the window read it
    advice = _("Start it the way you usually do, to see its own message.")
    try:
        started = control.start(comfyui)
    except OSError as error:
        raise SageUpError(_("ComfyUI could not be started: {reason}.").format(reason=error.strerror), advice) from error
    with contextlib.suppress(subprocess.TimeoutExpired):
        if started.process.wait(_EARLY_EXIT_SECONDS):
            raise SageUpError(_("ComfyUI closed again at once."), advice)
    if started.opens_browser:
        return _("ComfyUI is starting. It opens in your browser when it is ready.")
    return _("ComfyUI is starting. When it is ready, open it in your browser as you always do.")


def wait_until_ended(pids: list[int], monitor: Monitor) -> None:
    monitor.emit(Stage(_("Waiting for you to close ComfyUI")))
    while any(map(control.is_alive, pids)):
        monitor.cancelled.wait(_POLL_SECONDS)
        monitor.check_cancelled()
