"""Time from starting the process to a painted window: SageUp's, and an empty PySide6 one.

python benchmarks/window_start.py        (on a machine with no screen: xvfb-run, or QT_QPA_PLATFORM=offscreen)
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Both arms end once their main window is first painted.
ON_FIRST_PAINT = """
import os
from PySide6.QtWidgets import QApplication, QMainWindow
def leave_after_painting(window, event):
    print("painted", flush=True)
    os._exit(0)
"""
ARMS = {
    "empty window": """
class Empty(QMainWindow):
    paintEvent = leave_after_painting
application = QApplication([])
window = Empty()
window.show()
application.exec()
""",
    "SageUp": """
import app.main, app.ui.window
app.ui.window.MainWindow.paintEvent = leave_after_painting
app.main.main()
""",
}


def seconds_to_paint(code: str, home: str) -> float:
    environment = os.environ | {"SAGEUP_CONFIG_DIR": home, "SAGEUP_SEARCH_PATH": home, "PYTHONPYCACHEPREFIX": home}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", ON_FIRST_PAINT + code]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"painted"
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=11)
    with tempfile.TemporaryDirectory() as home:
        rounds = [[seconds_to_paint(code, home) for code in ARMS.values()] for _ in range(parser.parse_args().runs + 1)]
    empty, ours = (statistics.median(times) for times in zip(*rounds[1:], strict=True))  # the first fills the caches
    print(f"empty window {empty * 1000:.0f} ms, SageUp {ours * 1000:.0f} ms: {ours / empty:.2f} times (limit 2)")
    return int(ours > 2 * empty)


if __name__ == "__main__":
    sys.exit(main())
