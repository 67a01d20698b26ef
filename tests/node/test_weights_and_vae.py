"""Runs the checks of inside_comfyui/ in the rig's Python, where ComfyUI's own modules can be called."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("inside_comfyui")


@pytest.mark.parametrize("name", ["attention", "weights", "vae"])
def test_the_lever_inside_comfyui(comfy_rig, name, tmp_path):
    start = "import sys; sys.path.append(sys.argv.pop(1)); import pytest; sys.exit(pytest.main())"
    command = [comfy_rig / "ComfyUI/venv/bin/python", "-B", "-c", start, sysconfig.get_path("purelib")]
    command += [CHECKS / f"check_{name}.py", f"--confcutdir={CHECKS}", f"--basetemp={tmp_path}", "-o", "addopts="]
    environment = os.environ | {"COMFYUI": str(comfy_rig / "ComfyUI"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [*command, "-p", "no:cacheprovider", "--tb=short"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-6000:] + done.stderr[-2000:]
