"""Puts together all that is known about one install."""

import os

from app.core.machine import Layout, Machine
from app.detect.environment import has_headers, read_interpreter
from app.detect.files import read_text
from app.detect.gpus import read_gpus
from app.detect.packages import read_packages


def read_machine(layout: Layout) -> Machine:
    interpreter = read_interpreter(layout)
    packages, inherited = read_packages(layout)
    gpus, driver = read_gpus(layout)
    # With cards of two makers, ComfyUI uses the one that its torch was built for.
    torch = packages.get("torch", "")
    in_use = "amd" if "+rocm" in torch else "intel" if "+xpu" in torch else "nvidia"
    return Machine(
        platform=interpreter.platform,
        python=interpreter.version,
        gpus=tuple(sorted(gpus, key=lambda gpu: gpu.vendor != in_use)),
        driver=driver,
        packages=packages,
        has_headers=has_headers(layout, interpreter.version),
        node_version=read_text(layout.node_dir / "VERSION").strip() or None,
        layout=layout,
        free_threaded=interpreter.free_threaded,
        inherited=inherited,
        temp_dir=os.environ.get("TEMP"),
    )
