"""Puts together all that is known about one install."""

import locale
import os
import sys

from app.comfy.comfyui import read_comfyui
from app.core.machine import Layout, Machine
from app.detect.environment import has_headers, read_interpreter
from app.detect.files import read_text
from app.detect.packages import read_packages

_VENDOR_OF_BUILD = {"+rocm": "amd", "+xpu": "intel"}


def read_machine(layout: Layout) -> Machine:
    """Reads the install as it is now. The machine's `layout` is a `ComfyUI`."""
    layout = read_comfyui(layout)
    interpreter = read_interpreter(layout)
    packages, inherited = read_packages(layout)
    # With cards of two makers, ComfyUI uses the one that its torch was built for.
    torch = packages.get("torch", "")
    in_use = next((vendor for build, vendor in _VENDOR_OF_BUILD.items() if build in torch), "nvidia")
    return Machine(
        platform=interpreter.platform,
        python=interpreter.version,
        gpus=tuple(sorted(layout.gpus, key=lambda gpu: gpu.vendor != in_use)),
        driver=layout.driver,
        packages=packages,
        has_headers=has_headers(layout, interpreter.version),
        node_version=read_text(layout.node_dir / "VERSION").strip() or None,
        layout=layout,
        free_threaded=interpreter.free_threaded,
        inherited=inherited,
        temp_dir=layout.launch.environment.get("TEMP") or os.environ.get("TEMP"),
        code_page=_code_page(),
    )


def _code_page() -> str | None:
    return locale.getencoding() if sys.platform == "win32" else None
