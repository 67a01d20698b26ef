"""Builds the setup program, the portable zip, the licence notices and their checksums into dist/.

Needs Python 3.11 or later. On Windows it also needs NSIS. On Linux it builds under the Wine rig that
SAGEUP_WINE_RIG names, and makes one in .rigs/wine if there is none.
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "app" / "__init__.py").read_text("utf-8"))[0]
ON_WINDOWS = sys.platform == "win32"
LOCK = ROOT / "installer" / "requirements.lock"
NOTICES = "THIRD-PARTY-NOTICES.txt"
SETUP_LIMIT_BYTES = 45_000_000


class Build:
    def __init__(self, work: Path, dist: Path, signer: Path | None) -> None:
        self.work, self.dist, self.signer = work, dist, signer
        self.app = work / "frozen" / "SageUp"
        self.launcher, self.base_python = ([], Path(sys.executable)) if ON_WINDOWS else _wine_python()

    def run(self) -> list[Path]:
        makensis = _find_makensis()
        self.work.mkdir(parents=True, exist_ok=True)
        self.dist.mkdir(parents=True, exist_ok=True)
        self._freeze(self._make_environment())
        self._sign(*self.app.glob("*.exe"))
        with ThreadPoolExecutor() as pool:
            portable = pool.submit(self._pack_portable)
            made = [self._pack_setup(makensis), portable.result(), Path(shutil.copy(self.app / NOTICES, self.dist))]
        return [*made, self._write_checksums(made)]

    def _make_environment(self) -> Path:
        """Makes a venv with the locked packages alone, so that nothing else can be frozen in."""
        venv = self.work / "venv"
        self._windows(self.base_python, "-m", "venv", "--clear", "--without-pip", venv)
        version = self._windows(
            self.base_python, "-c", "import sys; print(*sys.version_info[:2], sep='.')", capture=True
        )
        # pip cannot do this from Linux: it judges a dependency's markers by the machine that it runs on.
        _run(
            *(_find_uv(self.work), "pip", "install", "--quiet", "--python", sys.executable, "--only-binary", ":all:"),
            *("--python-platform", "windows", "--python-version", version, "--target", venv / "Lib" / "site-packages"),
            *("--require-hashes", "-r", LOCK),
        )
        return venv / "Scripts" / "python.exe"

    def _freeze(self, python: Path) -> None:
        self._windows(
            *(python, "-m", "PyInstaller", "--noconfirm", "--clean", "--log-level", "WARN"),
            *("--workpath", self.work, "--distpath", self.app.parent, ROOT / "build_app.spec"),
        )
        self._windows(python, ROOT / "installer" / "notices.py", self.app / NOTICES)
        shutil.copy(ROOT / "LICENSE", self.app / "_internal" / "LICENSE.txt")

    def _pack_portable(self) -> Path:
        stem = self.dist / f"SageUp-Portable-{VERSION}"
        return Path(shutil.make_archive(str(stem), "zip", self.app.parent, self.app.name))

    def _pack_setup(self, makensis: str) -> Path:
        setup = self.dist / f"SageUp-Setup-{VERSION}.exe"
        defines = {
            "VERSION": VERSION,
            # The rig's Wine runs no 32-bit program, and NSIS for Windows makes no other kind.
            "TARGET": "x86-unicode" if ON_WINDOWS else "amd64-unicode",
            "APP_DIR": self.app / "*",
            "ICON": self.work / "sageup.ico",
            "SIZE_KB": sum(path.stat().st_size for path in self.app.rglob("*")) // 1024,
            "OUTPUT": setup,
        }
        options = (f"-D{name}={value}" for name, value in defines.items())
        _run(makensis, "-V2", "-INPUTCHARSET", "UTF8", *options, ROOT / "installer" / "setup.nsi")
        self._sign(setup)
        if setup.stat().st_size > SETUP_LIMIT_BYTES:
            sys.exit(f"{setup.name} is larger than {SETUP_LIMIT_BYTES / 1e6:.0f} MB.")
        return setup

    def _sign(self, *programs: Path) -> None:
        if self.signer:
            _run(self.signer, *programs)

    def _write_checksums(self, files: list[Path]) -> Path:
        checksums = self.dist / "SHA256SUMS.txt"
        lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
        checksums.write_text("".join(lines), newline="\n")
        return checksums

    def _windows(self, python: Path, *arguments: str | Path, capture: bool = False) -> str:
        drive = "" if ON_WINDOWS else "Z:"
        spelled = (f"{drive}{argument}" if isinstance(argument, Path) else argument for argument in arguments)
        return _run(*self.launcher, python, *spelled, capture=capture)


def _update_lock(work: Path) -> None:
    """Keeps each version in the lock file that still meets the requirements."""
    _run(
        *(_find_uv(work), "pip", "compile", "--quiet", "--generate-hashes", "--no-header", "--no-annotate"),
        *("--python-platform", "windows", "--python-version", "3.11", "--only-binary", ":all:"),
        *("pyproject.toml", "installer/requirements.txt", "--output-file", LOCK),
    )


def _find_uv(work: Path) -> str:
    if found := shutil.which("uv"):
        return found
    _run(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", work / "tools", "uv")
    return str(work / "tools" / "bin" / "uv")


def _wine_python() -> tuple[list[Path], Path]:
    rig = Path(os.environ.get("SAGEUP_WINE_RIG") or ROOT / ".rigs" / "wine").resolve()
    if not (rig / "bin" / "winpy").exists():
        _run("bash", ROOT / "tests" / "rigs" / "make-windows-rig", rig)
    return [rig / "bin" / "wine"], rig / "python" / "python.exe"


def _find_makensis() -> str:
    usual = Path(os.environ.get("PROGRAMFILES(X86)", ""), "NSIS")
    return shutil.which("makensis") or shutil.which("makensis", path=usual) or sys.exit("Install NSIS 3.08 or later.")


def _run(*command: str | Path, capture: bool = False) -> str:
    print("+", *command, flush=True)
    finished = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE if capture else None, text=True, check=False)
    if finished.returncode:
        sys.exit(f"The build stopped: the last command ended with status {finished.returncode}.")
    return (finished.stdout or "").strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="folder for intermediate files")
    parser.add_argument("--dist", type=Path, default=ROOT / "dist", help="folder for the release files")
    parser.add_argument("--sign-with", type=Path, help="a program that signs the files that it is given")
    parser.add_argument("--lock", action="store_true", help="bring requirements.lock up to date, and build nothing")
    options = parser.parse_args()
    if options.lock:
        _update_lock(options.work.resolve())
        return
    signer = options.sign_with and options.sign_with.resolve()
    for file in Build(options.work.resolve(), options.dist.resolve(), signer).run():
        print(f"{file.stat().st_size / 1e6:6.1f} MB  {file}")


if __name__ == "__main__":
    main()
