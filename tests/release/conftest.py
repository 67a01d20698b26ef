import os
import subprocess
import tempfile
from pathlib import Path

import pytest


class Windows:
    """A Wine prefix of its own, since a setup program writes to the registry and the Start menu."""

    def __init__(self, rig, prefix):
        self.rig, self.prefix = rig, prefix
        subprocess.run([rig / "bin/wine", "cmd", "/c", "exit"], check=True)  # starts the rig's X server
        subprocess.run(["cp", "-a", rig / "prefix", prefix], check=True)
        self.user = next(folder for folder in (prefix / "drive_c/users").iterdir() if folder.name != "Public")

    def start(self, *command, output=subprocess.DEVNULL, errors=subprocess.DEVNULL, program="wine64"):
        script = '. "$0/env.sh"; DISPLAY=:$(<"$0/display") WINEPREFIX=$1 exec "$0/wine/usr/lib/wine/$2" "${@:3}"'
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("SAGEUP_", "QT_"))}
        return subprocess.Popen(
            ["bash", "-c", script, self.rig, self.prefix, program, *command],
            cwd=self.prefix,
            env=environment | {"SAGEUP_SEARCH_PATH": "C:\\Comfy"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
        )

    def run(self, *command, status=0):
        # Files, as Wine's background processes would hold a pipe open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            ended = self.start(*command, output=output, errors=errors).wait(300)
            output.seek(0), errors.seek(0)
            assert ended == status, errors.read().decode(errors="replace")
            return output.read().decode(errors="replace")


@pytest.fixture(scope="module")
def dist():
    if not os.environ.get("SAGEUP_DIST"):
        pytest.skip("needs a release: run installer/build.py and set SAGEUP_DIST=dist")
    return Path(os.environ["SAGEUP_DIST"]).resolve()


@pytest.fixture(scope="module")
def windows(dist, wine_rig, tmp_path_factory):
    pc = Windows(wine_rig, tmp_path_factory.mktemp("windows") / "prefix")
    yield pc
    pc.start("-k", program="wineserver64").wait()
    pc.start("-w", program="wineserver64").wait()
    subprocess.run(["rm", "-rf", pc.prefix], check=True)
