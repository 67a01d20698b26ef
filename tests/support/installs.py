"""A git-clone style install with a real venv, whose main.py notes down how it was started."""

import json
import os
import venv

from app.comfy.layout import locate
from tests.support.shapes import add_packages, comfy_code, touch

SWITCHES = ("--cpu", "--lowvram", "--highvram", "--listen", "--fast", "--auto-launch", "--use-sage-attention")
SWITCHES += ("--windows-standalone-build", "--quick-test-for-ci", "--disable-auto-launch")
WITH_VALUE = ("--port", "--reserve-vram", "--base-directory", "--output-directory", "--cuda-device", "--default-device")
CLI_ARGS = "".join(f'parser.add_argument("{flag}", action="store_true")\n' for flag in SWITCHES)
CLI_ARGS += "".join(f'parser.add_argument("{flag}")\n' for flag in WITH_VALUE)
_MAIN = """
import json, os, pathlib, sys
seen = {"arguments": sys.argv[1:], "environment": dict(os.environ), "folder": os.getcwd()}
pathlib.Path(__file__).with_name("seen.json").write_text(json.dumps(seen))
"""


def code_folder(folder):
    touch(comfy_code(folder), "comfy/cli_args.py", text=CLI_ARGS)
    touch(folder, "main.py", text=_MAIN)
    return folder


def cloned_install(code, prefix=None, torch="2.9.1+cpu"):
    venv.create(prefix or code / "venv", symlinks=os.name != "nt")
    layout = locate(code_folder(code))
    add_packages(layout.site_packages, torch=torch)
    return layout


def take_seen(layout):
    """What main.py noted down at its last start."""
    path = layout.comfy_dir / "seen.json"
    seen = json.loads(path.read_text())
    path.unlink()
    return seen
