"""Lists the packages that an install's Python can import, from their metadata folders."""

import re
from pathlib import Path

from app.core.machine import Layout
from app.core.names import MetadataName, parse_metadata_name
from app.detect.environment import base_prefix, venv_settings
from app.detect.files import child, is_dir, is_file, names_in, read_text

_SITE_CALL = re.compile(r"""(?:addsitedir|path\.append|path\.insert)\((?:\d+,\s*)?r?(['"])(.+?)\1""")


def read_packages(layout: Layout) -> tuple[dict[str, str], frozenset[str]]:
    """Returns each package's version by name, and the names that come from outside the install's site-packages."""
    packages = _packages_in(layout.site_packages)
    own = set(packages)
    for folder in _outside_folders(layout):
        packages = _packages_in(folder) | packages
    return packages, frozenset(packages.keys() - own)


def _packages_in(folder: Path) -> dict[str, str]:
    packages: dict[str, str] = {}
    written: dict[str, Path] = {}
    egg = parse_metadata_name(folder.name)
    if egg and egg.kind == "egg" and egg.version:
        packages[egg.name] = egg.version
    for entry in names_in(folder):
        found, path = parse_metadata_name(entry), folder / entry
        # An egg or a link to a checkout counts only if a .pth file leads to it, and is found by way of that.
        if found is None or found.kind in ("egg", "egg-link") or not (version := _version_of(found, path)):
            continue
        # An interrupted pip leaves the old metadata beside the new.
        if found.name in written and written[found.name].lstat().st_mtime > path.lstat().st_mtime:
            continue
        written[found.name] = path
        packages[found.name] = version
    if torch := torch_version(read_text(folder / "torch" / "version.py")):
        packages["torch"] = torch
    return packages


def _version_of(found: MetadataName, path: Path) -> str | None:
    """A checkout's .egg-info has no version in its name. It is a folder with a PKG-INFO, or is itself that file."""
    if found.version:
        return found.version
    from installer.utils import parse_metadata_file  # slow to import, and seldom needed

    text = read_text(path / "PKG-INFO") or read_text(path / "METADATA") or read_text(path)
    return parse_metadata_file(text).get("Version")


def torch_version(source: str) -> str | None:
    """Reads the text of torch/version.py. The result always names the build, which PyPI's metadata leaves out."""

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
    """The folders besides site-packages that Python imports from, in the order in which it searches them."""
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
    return [
        folder for folder in dict.fromkeys(folders) if is_dir(folder) or (folder.suffix == ".egg" and is_file(folder))
    ]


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
