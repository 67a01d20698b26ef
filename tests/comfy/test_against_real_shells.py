"""The arguments that we read from generated launchers are those that the real interpreters pass."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from app.comfy.launchers import read_launcher
from tests.support.scripts import Batch, Shell

SCRIPTS = int(os.environ.get("SAGEUP_GENERATED_SCRIPTS", "60"))
MAIN = "import json, sys; json.dump(sys.argv[1:], open('argv.json', 'w'))"


def read(script):
    (start,) = read_launcher(script).starts
    return [word.text for word in start.arguments]


def test_batch_files_under_wine(wine_rig, tmp_path):
    folders = [tmp_path / f"case {seed}" for seed in range(SCRIPTS)]
    for seed, folder in enumerate(folders):
        folder.mkdir()
        (folder / "main.py").write_text(MAIN)
        (folder / "run.bat").write_text(Batch(seed).script(), newline="\r\n")
    python = "Z:" + str(wine_rig / "ComfyUI_windows_portable/python_embeded").replace("/", "\\")
    lines = [f"set PATH={python};%PATH%", "set PYTHONDONTWRITEBYTECODE=1"]
    lines += [f'cd "{folder.name}"\ncmd /c run.bat\ncd ..' for folder in folders]
    (tmp_path / "all.bat").write_text("\n".join([*lines, ""]), newline="\r\n")
    subprocess.run([wine_rig / "bin/wine", "cmd", "/c", "all.bat"], cwd=tmp_path, capture_output=True, check=True)
    for folder in folders:
        passed = json.loads((folder / "argv.json").read_text())
        assert read(folder / "run.bat") == passed, (folder / "run.bat").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_shell_scripts(shell, tmp_path):
    (tmp_path / "main.py").touch()
    (tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\0" "$@" > argv\n')
    (tmp_path / "python").chmod(0o755)
    script, environment = tmp_path / "run.sh", {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    for seed in range(SCRIPTS * 3):
        script.write_text(Shell(seed, bash=shell == "bash").script())
        (tmp_path / "argv").unlink(missing_ok=True)
        subprocess.run([shutil.which(shell), script], cwd=tmp_path, env=environment, check=True)
        passed = (tmp_path / "argv").read_text().split("\0")[:-1]
        assert read(script) == passed[passed.index("main.py") + 1 :], script.read_text()
