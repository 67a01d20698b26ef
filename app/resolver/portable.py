"""Which official portable ComfyUI suits a PC."""

from app.core.i18n import _
from app.core.machine import Gpu
from app.resolver.builds import major_minor
from app.resolver.rules import Rules
from app.resolver.target import TURING

_STANDARD_CUDA, _OLD_CUDA = (13, 0), (12, 6)


def portable_for(gpu: Gpu | None, driver: str | None, rules: Rules, *, arm: bool = False) -> tuple[str, list[str]]:
    """A key of `rules.portables`, and notes for the user."""
    if gpu is None or gpu.vendor == "other":
        return "nvidia", [_("No graphics card was found. Start this ComfyUI with run_cpu.bat; it will be slow.")]
    if gpu.vendor != "nvidia":
        return gpu.vendor, []
    if arm:
        return "nvidia_arm64", []

    def lacking(cuda: tuple[int, int]) -> str | None:
        floor = rules.driver_floor(cuda, windows=True)
        return floor if floor and driver and major_minor(driver) < major_minor(floor) else None

    card = gpu.compute_capability or TURING
    old = card < TURING or (lacking(_STANDARD_CUDA) and not lacking(_OLD_CUDA) and rules.card(card).cuda <= _OLD_CUDA)
    needed = lacking(_OLD_CUDA if old else _STANDARD_CUDA)
    note = _("Update your graphics driver to version {driver} or newer before you start it.").format(driver=needed)
    return "nvidia_cu126" if old else "nvidia", [note] if needed else []
