"""Times the test on the GPU from empty caches, and shows where each probe spent its time.

python -m benchmarks.gpu_test_time DIR   (a ComfyUI with a CUDA torch, into which SageUp has been installed)
"""

import argparse
import logging
import os
import tempfile
import time
from pathlib import Path

from app.cli.report_text import describe_report
from app.core.events import Monitor
from app.core.logs import log
from app.jobs.inspect import load_machine
from app.jobs.verify import verify


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"SAGEUP_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        start = time.monotonic()
        report = verify(load_machine(folder), Monitor())
        seconds = time.monotonic() - start
    print(describe_report(report))
    print(f"The test took {seconds:.1f} s.")


if __name__ == "__main__":
    main()
