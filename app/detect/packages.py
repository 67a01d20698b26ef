"""Lists the packages that an install's Python can import, from their metadata folders."""

import re
from pathlib import Path

from app.core.machine import Layout
from app.core.names import canonical_name
from app.detect.environment import base_prefix, venv_settings
from app.detect.files import child, is_dir, names_in, read_text

_METADATA_NAME = re.compile(r"([A-Za-z0-9][\w.-]*?)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_SITE_CALL = re.compile(r"""(?:addsitedir|path\.append|path\.insert)\((?:\d+,\s*)?r?(['"])(.+?)\1""")


def read_packages(layout: Layout) -> tuple[dict[str, str], frozenset[str]]:
    """Name to version, and the names that come from outside the install's own site-packages."""
    packages = _packages_in(layout.site_packages)
    own = set(packages)
    for folder in _outside_folders(layout):
        packages = _packages_in(folder) | packages
    return packages, frozenset(packages.keys() - own)


def _packages_in(folder: Path) -> dict[str, str]:
    packages: dict[str, str] = {}
    written: dict[str, Path] = {}
    for entry in names_in(folder):
        if not (match := _METADATA_NAME.fullmatch(entry)):
            continue
        name, path = canonical_name(match[1]), folder / entry
        # An interrupted pip leaves the old metadata beside the new.
        if name in written and written[name].lstat().st_mtime > path.lstat().st_mtime:
            continue
        written[name] = path
        packages[name] = match[2].replace("_", "+", 1)
    if torch := torch_version(read_text(folder / "torch" / "version.py")):
        packages["torch"] = torch
    return packages


def torch_version(source: str) -> str | None:
    """From the text of torch/version.py, always with its build, which PyPI's metadata leaves out."""

    def value(name: str) -> str | None:
        match = re.search(rf"""^{name}\b[^=\n]*=\s*['"]([^'"\n]+)['"]""", source, re.MULTILINE)
        return match[1] if match else None

    if not (version := value("__version__")):
        return None
    public, _plus, local = version.partition("+")
    if re.match(r"cu\d|cpu|rocm|xpu", local):
        return version
    if hip := value("hip"):
        return f"{public}+rocm{'.'.join(hip.split('.')[:2])}"
    if cuda := value("cuda"):
        return f"{public}+cu{''.join(cuda.split('.')[:2])}"
    return f"{public}+xpu" if value("xpu") else f"{public}+cpu"


def _outside_folders(layout: Layout) -> list[Path]:
    """In the order in which Python searches them."""
    folders = _added_by_pth(layout.site_packages)
    base = base_prefix(layout)
    if base and venv_settings(layout.prefix).get("include-system-site-packages", "").lower() == "true":
        python = layout.site_packages.parent.name
        system = [
            child(base, "Lib", "site-packages"),
            Path.home() / ".local/lib" / python / "site-packages",
            base / "lib" / python / "site-packages",
            base / "local/lib" / python / "dist-packages",
            base / "lib/python3/dist-packages",
        ]
        for folder in filter(None, system):
            folders += [folder, *_added_by_pth(folder)]
    return [folder for folder in dict.fromkeys(folders) if is_dir(folder)]


def _added_by_pth(site: Path) -> list[Path]:
    folders: list[Path] = []
    for name in names_in(site):
        if not name.endswith(".pth"):
            continue
        for line in map(str.strip, read_text(site / name).splitlines()):
            if line.startswith(("import ", "import\t")):
                folders += [site / match[2] for match in _SITE_CALL.finditer(line)]
            elif line and not line.startswith("#"):
                folders.append(site / line)
    return folders
