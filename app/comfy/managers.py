"""What Comfy Desktop, Stability Matrix, Pinokio and conda record about their installs."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from app.detect.files import names_in, read_json, read_text


@dataclass(frozen=True)
class SplitInstall:
    """A Comfy Desktop install that keeps its code apart from its Python and nodes."""

    base: Path
    code: Path
    python: Path | None = None


def split_installs() -> list[SplitInstall]:
    installs = [
        SplitInstall(base, path / "ComfyUI", _path_in(record, "adoptedPythonPath"))
        for record in _desktop_records()
        if (base := _path_in(record, "adoptedBaseDir")) and (path := _path_in(record, "installPath"))
    ]
    if base := _path_in(read_json(roaming() / "ComfyUI" / "config.json"), "basePath"):
        programs = _local() / "Programs"
        names = [name for name in names_in(programs) if "comfy" in name.lower()]
        installs += [SplitInstall(base, programs / name / "resources" / "ComfyUI") for name in names]
    return installs


def conda_environments() -> list[Path]:
    lines = read_text(Path.home() / ".conda" / "environments.txt").splitlines()
    return [Path(line) for line in dict.fromkeys(map(str.strip, lines)) if Path(line).is_absolute()]


def desktop_folders() -> list[Path]:
    return [path for record in _desktop_records() if (path := _path_in(record, "installPath"))]


def recorded_folders() -> list[Path]:
    """Folders that may be installs, wherever on the disks they are."""
    matrix = roaming() / "StabilityMatrix"
    library = _path_in(read_json(matrix / "library.json"), "LibraryPath") or matrix
    pinokio = _path_in(read_json(roaming() / "Pinokio" / "config.json"), "home") or Path.home() / "pinokio"
    parents = [library / "Packages", pinokio / "api", _local() / "Comfy-Desktop" / "ComfyUI-Installs"]
    listed = [parent / name for parent in parents for name in names_in(parent)]
    return [*desktop_folders(), *(install.base for install in split_installs()), *listed]


def _desktop_records() -> list[object]:
    folders = (roaming() / "Comfy Desktop", Path.home() / ".local/share/comfyui-desktop-2")
    lists = (read_json(folder / "installations.json") for folder in folders)
    return [record for records in lists if isinstance(records, list) for record in records]


def _path_in(record: object, key: str) -> Path | None:
    value = record.get(key) if isinstance(record, dict) else None
    return Path(value) if isinstance(value, str) and "\0" not in value and Path(value).is_absolute() else None


def roaming() -> Path:
    return Path(
        os.environ.get("APPDATA") or Path.home() / ("AppData/Roaming" if sys.platform == "win32" else ".config")
    )


def _local() -> Path:
    return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")
