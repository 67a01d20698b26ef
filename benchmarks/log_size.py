"""Times `sageup doctor` on a 10 MB and a 100 MB log, each as a whole process, and takes its peak memory.

    python benchmarks/log_size.py

Exits with 1 if the large one takes more than twelve times as long, or the error in its middle is missed.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "tests/cases/logs/triton-key-import.log"
# No job ends in it, since the error would expire if one did.
WORK = (
    "Requested to load Flux\nloaded completely 21000.{0} 11350.067443847656 True\n"
    + "".join(f" {5 * step}%|█████     | {step}/20 [00:05<00:05,  2.00it/s]\r" for step in range(20))
    + "\nFailed to find cuobjdump.exe\n"
)


def write_log(path: Path, megabytes: int) -> None:
    start, error = EXAMPLE.read_text("utf-8").split("got prompt\n")
    with path.open("wb") as file:
        for half, heading in enumerate((start, "got prompt\n" + error), 1):
            file.write(heading.encode())
            while (written := file.tell()) < half * megabytes * 500_000:
                file.write(WORK.format(written).encode())


def measure(log: Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of processor time, and peak megabytes. Linux only."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "app.main", "doctor", str(log), "--json"]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        if json.load(output)["causes"][0]["id"] != "triton-torch-mismatch":
            sys.exit(f"the error in {log.name} was missed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        logs = {size: Path(folder, f"{size}.log") for size in (10, 100)}
        for size, path in logs.items():
            write_log(path, size)
        results = [[measure(path) for path in logs.values()] for _ in range(rounds)]
    small, large = ([*map(statistics.median, zip(*arm, strict=True))] for arm in zip(*results, strict=True))
    print(f"{platform.system()} {platform.machine()}, median of {rounds} interleaved rounds")
    for size, (clock, processor, memory) in zip(logs, (small, large), strict=True):
        print(f"{size:3} MB  {clock:5.1f} s  ({processor:.1f} s of processor time)  peak {memory:.0f} MB")
    print(f"ratio   {large[0] / small[0]:.1f}")
    return int(large[0] > 12 * small[0])


if __name__ == "__main__":
    sys.exit(main())
