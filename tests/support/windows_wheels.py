"""Real Windows wheels from PyPI, kept in the Wine rig's folder between runs."""

import subprocess
import sys


def windows_wheel(wine_rig, name, version):
    cache = wine_rig / "downloads"
    minor = next((wine_rig / "python").glob("python3??.dll")).stem.removeprefix("python3")
    pattern = f"{name}-{version}-cp3{minor}-*-win_amd64.whl"
    if not any(cache.glob(pattern)):
        target = ["--platform", "win_amd64", "--python-version", f"3.{minor}", "--only-binary", ":all:"]
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", cache, *target]
        subprocess.run([*command, f"{name}=={version}"], check=True)
    return next(cache.glob(pattern))
