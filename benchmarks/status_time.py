"""Times `sageup status` against `import torch`, each as a whole process.

    python benchmarks/status_time.py COMFYUI_FOLDER

Exits with 1 if status takes more than a third of the time.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from app.comfy.layout import locate


def seconds(command: list[str | Path], bytecode: str) -> float:
    # Both arms get compiled bytecode, kept outside the user's folder.
    env = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run(command, check=True, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    arms: list[list[str | Path]] = [
        [sys.executable, "-m", "app.main", "status", options.folder],
        [locate(options.folder).python, "-c", "import torch"],
    ]
    with tempfile.TemporaryDirectory() as bytecode:
        _warm_up, *rounds = [[seconds(arm, bytecode) for arm in arms] for _ in range(options.rounds + 1)]
    status, torch = map(statistics.median, zip(*rounds, strict=True))
    print(f"{platform.system()} {platform.machine()}, median of {options.rounds} interleaved rounds")
    print(f"sageup status  {status:.3f} s\nimport torch   {torch:.3f} s\nratio          {status / torch:.2f}")
    return int(status > torch / 3)


if __name__ == "__main__":
    sys.exit(main())
