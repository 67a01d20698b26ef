"""Reads a Python environment from its files, without starting it."""

import re
from dataclasses import dataclass
from pathlib import Path

from app.core import pe
from app.core.errors import SageUpError
from app.core.i18n import _
from app.core.machine import Layout
from app.detect.files import child, is_dir, is_file, names_in, read_bytes, read_text

_ELF_AARCH64 = b"\xb7\x00"


@dataclass(frozen=True)
class Environment:
    prefix: Path
    python: Path
    site_packages: Path
    scripts: Path


@dataclass(frozen=True)
class Interpreter:
    version: str
    platform: str
    free_threaded: bool


def environment_at(prefix: Path) -> Environment | None:
    """The Python in this folder, if it is an embedded one, a venv or a conda environment, for Windows or Linux."""
    if python := child(prefix, "python.exe") or child(prefix, "Scripts", "python.exe"):
        library = child(prefix, "Lib") or prefix / "Lib"
        site_packages = child(library, "site-packages") or library / "site-packages"
        return Environment(prefix, python, site_packages, child(prefix, "Scripts") or prefix / "Scripts")
    python = child(prefix, "bin", "python") or child(prefix, "bin", "python3")
    sites = [prefix / "lib" / name / "site-packages" for name in names_in(prefix / "lib") if name.startswith("python3")]
    # conda links lib/python3.1 to the real folder, and an upgraded venv keeps its old one.
    sites = [site for site in sites if is_dir(site) and not site.parent.is_symlink()]
    minor = ".".join((_configured_version(prefix) or "").split(".")[:2])
    sites.sort(key=lambda site: site.parent.name.rstrip("t") != f"python{minor}")
    return Environment(prefix, python, sites[0], prefix / "bin") if python and sites else None


def venv_settings(prefix: Path) -> dict[str, str]:
    pairs = (line.partition("=") for line in read_text(prefix / "pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}


def base_prefix(layout: Layout) -> Path | None:
    """The Python that a venv was made from."""
    home = venv_settings(layout.prefix).get("home")
    if not home:
        return None
    return Path(home) if layout.is_windows else Path(home).parent


def read_interpreter(layout: Layout) -> Interpreter:
    program = read_bytes(layout.python, 1_000_000 if layout.is_windows else 64)
    hint = _minor_hint(layout)
    stamped = _stamped_version(program)
    if stamped and hint and not stamped.startswith(hint.rstrip("t") + "."):
        stamped = None
    version = _configured_version(layout.prefix) or stamped or (hint and hint.rstrip("t"))
    if not version:
        raise SageUpError(
            _("The Python in {folder} is incomplete: its version cannot be read.").format(folder=layout.prefix),
            _("Unpack or install ComfyUI again."),
        )
    return Interpreter(version, _platform(layout, program), bool(hint and hint.endswith("t")))


def has_headers(layout: Layout, version: str) -> bool:
    """Whether Triton will find C headers and an import library for this very Python minor."""
    major, minor = version.split(".")[:2]
    roots = [root for root in (layout.prefix, base_prefix(layout)) if root]
    if not layout.is_windows:
        return any(is_file(root / "include" / layout.site_packages.parent.name / "Python.h") for root in roots)

    def headers_in(root: Path) -> bool:
        level = child(root, "include", "patchlevel.h")
        stated = re.search(r"define\s+PY_MINOR_VERSION\s+(\d+)", read_text(level)) if level else None
        complete = child(root, "include", "Python.h") and child(root, "include", "pyconfig.h")
        return bool(complete) and (stated is None or stated[1] == minor)

    return any(map(headers_in, roots)) and any(child(root, "libs", f"python{major}{minor}.lib") for root in roots)


def _configured_version(prefix: Path) -> str | None:
    settings = venv_settings(prefix)
    texts = [settings.get("version", ""), settings.get("version_info", "")]
    texts += [name.removeprefix("python-") for name in names_in(prefix / "conda-meta") if name.startswith("python-3")]
    return next((match[0] for text in texts if (match := re.match(r"3\.\d+(\.\d+)?", text, re.ASCII))), None)


def _minor_hint(layout: Layout) -> str | None:
    """The minor version that file names point to, such as 3.13, or 3.13t for a free-threaded build."""
    if match := re.fullmatch(r"python(3\.\d+t?)", layout.site_packages.parent.name, re.ASCII):
        return match[1]
    for suffix in ("dll", r"_pth", "zip"):
        for name in names_in(layout.prefix):
            if match := re.fullmatch(rf"python3(\d+t?)\.{suffix}", name.lower(), re.ASCII):
                return f"3.{match[1]}"
    for name in names_in(layout.site_packages):
        if name.startswith("torch-"):
            tags = read_text(layout.site_packages / name / "WHEEL")
            if match := re.search(r"Tag: cp3\d+-cp3(\d+t?)-", tags, re.ASCII):
                return f"3.{match[1]}"
    return None


def _stamped_version(program: bytes) -> str | None:
    """The version in python.exe's resources. Its third field is 1000 times the patch number plus a release level."""
    version = pe.file_version(program)
    return f"3.{version[1]}.{version[2] // 1000}" if version and version[0] == 3 else None


def _platform(layout: Layout, program: bytes) -> str:
    if not layout.is_windows:
        return "linux_aarch64" if program[:4] == b"\x7fELF" and program[18:20] == _ELF_AARCH64 else "linux_x86_64"
    return pe.platform_of(program) or "win_amd64"
