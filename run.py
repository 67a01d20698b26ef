"""Starts SageUp from this checkout, or its tests. Needs nothing but Python: it installs the rest into .venv.

python run.py                   open the window
python run.py COMMAND ...       run a terminal command, such as: practice
python run.py test [ARGUMENTS]  run the tests; the arguments go to pytest
"""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from app.core.cpu_torch import pip_attempts

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
OLDEST_PYTHON = (3, 11)
QT_LIBRARIES = "libegl1 libgl1 libglib2.0-0 libdbus-1-3 libxkbcommon0 libfontconfig1 fonts-dejavu-core"
X11_LIBRARIES = (
    "libxcb-cursor0 libxkbcommon-x11-0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcb-xkb1 libxcb-image0 "
    "libxcb-render-util0"
)
_LOAD_QT = "import PySide6.QtWidgets"
_LOAD_X11 = """
import ctypes, PySide6.QtWidgets
from PySide6.QtCore import QLibraryInfo
ctypes.CDLL(QLibraryInfo.path(QLibraryInfo.LibraryPath.PluginsPath) + "/platforms/libqxcb.so")
"""


def prepare(*, for_tests):
    """Installs again only when pyproject.toml has changed, or the checkout has moved."""
    if not (PYTHON.exists() and any(VENV.glob("sageup-*.stamp"))):
        _say(f"Making {VENV}")
        if not _succeeds(sys.executable, "-m", "venv", VENV):
            sys.exit("Python could not make a venv. On Debian or Ubuntu: sudo apt install python3-venv")
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / ("sageup-tests.stamp" if for_tests else "sageup-app.stamp")
    if stamp.exists() and stamp.read_text() == wanted:
        return
    _say("Installing what is needed. This takes a few minutes the first time.")
    pip = (PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    if not _succeeds(*pip, "--editable", f"{ROOT}[dev]" if for_tests else ROOT):
        sys.exit("The install failed. Check your internet connection, then try again.")
    if for_tests and not _can("import torch"):
        *first_tries, last_try = pip_attempts()
        found = any(_succeeds(*pip, *arguments, quiet=True) for arguments in first_tries)
        if not (found or _succeeds(*pip, *last_try)):
            sys.exit(f"torch could not be installed. Install any torch from 2.5 on with: {PYTHON} -m pip install torch")
    for done in {stamp, VENV / "sageup-app.stamp"}:
        done.write_text(wanted)


def missing_qt_libraries(*, on_screen):
    """Advice, if this Linux cannot load Qt. Wayland and Qt's other platforms need none of X11's libraries."""
    uses_x11 = on_screen and os.environ.get("DISPLAY")
    uses_x11 = uses_x11 and not (os.environ.get("WAYLAND_DISPLAY") or os.environ.get("QT_QPA_PLATFORM"))
    if sys.platform != "linux" or _can(_LOAD_X11 if uses_x11 else _LOAD_QT):
        return ""
    packages = f"{QT_LIBRARIES} {X11_LIBRARIES}" if on_screen else QT_LIBRARIES
    return f"The window needs system libraries that are missing. On Debian or Ubuntu:\n  sudo apt install {packages}"


def main(arguments):
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("SageUp needs Python {}.{} or later.".format(*OLDEST_PYTHON))
    testing = arguments[:1] == ["test"]
    prepare(for_tests=testing)
    if testing:
        return _test(arguments[1:] or ["--numprocesses", "auto", "--maxprocesses", "4"])
    if not arguments and (advice := missing_qt_libraries(on_screen=True)):
        sys.exit(f"{advice}\nThe terminal commands work without them: python run.py --help")
    return _hand_over("-P", "-m", "app.main", *arguments)  # -P, since ComfyUI's folder has a package named app too


def _test(arguments):
    advice = missing_qt_libraries(on_screen=False)
    without_qt = ["-p", "no:pytest-qt", "--ignore", ROOT / "tests" / "ui"] if advice else []
    os.chdir(ROOT)
    status = _hand_over("-m", "pytest", *without_qt, *arguments)
    if advice:
        _say(f"The tests in tests/ui were left out. {advice}")
    return status


def _hand_over(*arguments):
    process = subprocess.Popen([PYTHON, *arguments])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child too, which stops at a safe point
    return process.wait()


def _can(code):
    return _succeeds(PYTHON, "-c", code, quiet=True)


def _succeeds(*command, quiet=False):
    output = subprocess.DEVNULL if quiet else sys.stderr  # standard output may be read as JSON
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False).returncode == 0


def _say(message):
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
