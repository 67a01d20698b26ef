"""Checks that ComfyUI still starts, without letting it write to the user's folder."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from app.comfy.flags import known_flags
from app.core.children import run_child
from app.core.events import Monitor
from app.core.i18n import _
from app.core.machine import NODE_FOLDER, Layout
from app.core.plan import Part
from app.core.report import Check
from app.verify.probe import last_error

TIME_LIMIT_SECONDS = 300
_QUICK_START = "--quick-test-for-ci"
_PARTS_BY_FOLDER = {
    "sageattention": Part.SAGE,
    "triton": Part.TRITON,
    "sageup_kernels": Part.KERNELS,
    NODE_FOLDER: Part.NODE,
    **dict.fromkeys(("sageattn3", "flash_attn", "xformers", "spas_sage_attn", "nunchaku"), Part.EXTRAS),
}
_NODE_FAILED = re.compile(rf"IMPORT FAILED.*{NODE_FOLDER}")


@dataclass(frozen=True)
class Startup:
    check: Check
    blamed: frozenset[Part] = frozenset()


def scratch_flags(scratch: Path) -> dict[str, list[str]]:
    """Flags that send all of ComfyUI's own writing to `scratch`."""
    flags = {"--database-url": ["sqlite:///:memory:"], "--disable-auto-launch": []}
    for name in ("user", "temp", "output"):
        (scratch / name).mkdir(exist_ok=True)
        flags[f"--{name}-directory"] = [str(scratch / name)]
    return flags


def check_startup(layout: Layout, monitor: Monitor, *, on_gpu: bool) -> Startup | None:
    """None if this ComfyUI has no way to start and stop by itself."""
    known = known_flags(layout)
    if _QUICK_START not in known:
        return None
    with tempfile.TemporaryDirectory(prefix="sageup-start-", ignore_cleanup_errors=True) as folder:
        flags = scratch_flags(Path(folder)) | {
            _QUICK_START: [],
            "--input-directory": [folder],
            "--front-end-root": [folder],
            "--disable-api-nodes": [],
            # Other people's nodes may install packages or download files as they load.
            "--disable-all-custom-nodes": [],
            "--whitelist-custom-nodes": [NODE_FOLDER],
        }
        if layout.custom_nodes.parent != layout.comfy_dir:
            flags["--base-directory"] = [str(layout.custom_nodes.parent)]
        if not on_gpu:
            flags["--cpu"] = []
        arguments = [word for flag, values in flags.items() if flag in known for word in (flag, *values)]
        command: list[str | Path] = [layout.python, "-s", "-X", "faulthandler", layout.comfy_dir / "main.py"]
        finished = run_child([*command, *arguments], cwd=Path(folder), time_limit=TIME_LIMIT_SECONDS, monitor=monitor)

    if finished.exit_code is None:
        return Startup(Check("comfyui", False, detail=_("It did not finish within the time limit.")))
    if finished.exit_code != 0:
        return Startup(Check("comfyui", False, detail=last_error(finished.output)), blame(finished.output))
    if _NODE_FAILED.search(finished.output):
        return Startup(Check("comfyui", False, detail=_("SageUp's node did not load.")), frozenset({Part.NODE}))
    return Startup(Check("comfyui", True))


def blame(output: str) -> frozenset[Part]:
    """The parts in the last traceback. With none of them there, those that all of ComfyUI stands on."""
    last = re.split(r"Traceback \(most recent call last\)|Fatal Python error|Windows fatal exception", output)[-1]
    files = re.findall(r'File "([^"]+)"', last)
    packages = {name for file in files for name in re.findall(r"(?:site-packages|custom_nodes)[\\/](\w+)", file)}
    parts = frozenset(_PARTS_BY_FOLDER[name] for name in packages & _PARTS_BY_FOLDER.keys())
    return parts or frozenset({Part.TORCH, Part.EXTRAS})
