"""Times install and undo against pip and uv, as whole commands, with the arms interleaved.

python -m benchmarks.install_speed NEW_TRITON.whl OLD_TRITON.whl TORCH.whl   (Windows wheels for one Python; on Linux)
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.shapes import portable_shape
from tests.support.wheels import make_wheel

SAGEUP = Path(sys.executable).with_name("sageup")


def python_of(wheel):
    return re.search(r"-cp(3\d+)-", wheel.name)[1]


def measure(*command):
    """Seconds, and peak memory in MB."""
    # An installed program has its bytecode; so must a checkout.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    os.sync()  # or an arm that flushes would pay for what an earlier one left unwritten
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)
    _pid, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def one_round(folder, new, old, few, many):
    python = python_of(new)
    version = f"3.{python[1:]}"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--upgrade", "--target", folder / "pip"]
    pip += ["--platform", "win_amd64", "--python-version", version]
    uv = [SAGEUP.with_name("uv"), "pip", "install", "--no-deps", "--offline", "--cache-dir", folder / "cold"]
    uv += ["--target", folder / "uv", "--python", sys.executable, "--python-platform", "windows"]

    def add(name, wheel):
        root = folder / name if (folder / name).exists() else portable_shape(folder / name, python)
        return measure(SAGEUP, "add", root, wheel, "--yes")[0]

    yield "install: SageUp", add("fresh", new)
    yield "install: uv, cold cache", measure(*uv, "--python-version", version, new)[0]
    yield "install: pip", measure(*pip, new)[0]
    add("upgraded", old)
    add("upgraded", new)
    yield "back to the old wheel: SageUp", measure(SAGEUP, "undo", folder / "upgraded", "--yes")[0]
    yield "back to the old wheel: pip", measure(*pip, old)[0]
    yield "1,000 files", add("few", few)
    yield "10,000 files", add("many", many)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("new", "old", "torch"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options, times = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, many = (
            make_wheel(
                folder, version=str(count), files={f"demo/{n // 20}/{n}.py": f"{n}\n" * 500 for n in range(count)}
            )
            for count in (1_000, 10_000)
        )
        for _round in range(options.rounds):
            for label, seconds in one_round(folder / "round", options.new, options.old, few, many):
                times[label].append(seconds)
                print(f"{label}: {seconds:.2f} s", file=sys.stderr)
            shutil.rmtree(folder / "round")
        root = portable_shape(folder / "torch", python_of(options.torch))
        seconds, memory = measure(SAGEUP, "add", root, options.torch, "--yes")
    median = {label: statistics.median(values) for label, values in times.items()}
    for label, values in times.items():
        print(f"{label:32}{median[label]:6.2f} s  ({min(values):.2f} to {max(values):.2f})")
    ours, uv, pip, undo, reinstall, few_files, many_files = median.values()
    print(f"install takes {ours / pip:.2f} of pip's time and {ours / uv:.2f} of uv's")
    print(f"undo is {reinstall / undo:.1f} times as fast as pip")
    print(f"ten times the files take {many_files / few_files:.1f} times as long")
    print(f"{options.torch.name}: {seconds:.1f} s, {memory:.0f} MB at the peak")


if __name__ == "__main__":
    main()
