"""What Windows and the user's profile hold that can break Triton or torch. All of it is only read."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from app.core import pe
from app.core.machine import Layout
from app.core.privacy import user_name
from app.detect.files import child, is_dir, is_file, names_in, read_bytes
from app.resolver.builds import MajorMinor, major_minor

GOOD_RUNTIME = (14, 42)
_RUNTIME_FILES = ("msvcp140.dll", "vcruntime140.dll", "vcruntime140_1.dll")
_FILE_SYSTEM_KEY = r"SYSTEM\CurrentControlSet\Control\FileSystem"
_OLDEST_TOOLKIT = (12, 0)
_HELPER = re.compile(r"(cuda_utils|__triton_launcher)(?:\.cp(3\d+)t?-\w+)?\.pyd")


@dataclass(frozen=True)
class OldRuntime:
    path: Path
    version: MajorMinor
    replacement: Path | None
    """Windows' own copy, if that is new enough."""


def misleading_settings(settings: Mapping[str, str], card_needs: MajorMinor) -> dict[str, str]:
    """The variables that would lead Triton to a missing compiler or an unusable CUDA toolkit.

    Triton takes CC unchecked, and prefers any toolkit that is named to the one that it brings along. It passes
    over one that is gone.
    """

    def stale_toolkit(folder: str) -> bool:
        version = re.search(r"(?:\bv|cuda-)(\d+\.\d+)", folder, re.IGNORECASE)
        return is_dir(Path(folder.replace("\\", "/"))) and bool(
            version and major_minor(version[1]) < max(_OLDEST_TOOLKIT, card_needs)
        )

    def absent_program(program: str) -> bool:
        return not (is_file(Path(program.replace("\\", "/"))) or shutil.which(program, path=settings.get("PATH")))

    tests = {"CC": absent_program, "CUDA_PATH": stale_toolkit, "CUDA_HOME": stale_toolkit}
    return {
        name: value
        for name, is_bad in tests.items()
        if (value := settings.get(name)) and not re.search(r"[%$]", value) and is_bad(value)
    }


def old_runtimes(layout: Layout) -> list[OldRuntime]:
    system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
    found = []
    for name in _RUNTIME_FILES:
        path, newer = child(layout.python.parent, name), child(system, name)
        if path and (version := _file_version(path)) and version < GOOD_RUNTIME:
            is_good = newer and (_file_version(newer) or (0, 0)) >= GOOD_RUNTIME
            found.append(OldRuntime(path, version, newer if is_good else None))
    return found


def long_paths_are_off() -> bool:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _FILE_SYSTEM_KEY) as key:
            return not winreg.QueryValueEx(key, "LongPathsEnabled")[0]
        return True
    return False


def cached_helpers(settings: Mapping[str, str]) -> dict[Path, list[Path]]:
    """Each cache folder, with the Python modules that Triton has compiled into it."""
    home = Path(settings.get("TRITON_HOME") or settings.get("USERPROFILE") or Path.home())
    temp = Path(settings.get("TEMP") or tempfile.gettempdir())
    triton = Path(settings.get("TRITON_CACHE_DIR") or home / ".triton" / "cache")
    inductor = Path(settings.get("TORCHINDUCTOR_CACHE_DIR") or temp / f"torchinductor_{user_name()}")
    stores = {triton: [triton], inductor: [inductor / "triton" / device for device in names_in(inductor / "triton")]}
    found = {
        cache: [
            store / entry / name
            for store in folders
            for entry in names_in(store)
            for name in names_in(store / entry)
            if _HELPER.fullmatch(name)
        ]
        for cache, folders in stores.items()
    }
    return {cache: files for cache, files in found.items() if files}


def is_stale(helper: Path, python: str) -> bool:
    """Whether this Python would pick it up and fail. One whose name says that it is another's is never picked."""
    ours, named = "{}{}".format(*major_minor(python)), _HELPER.fullmatch(helper.name)
    if named is None or named[2] not in (None, ours):
        return False
    content = read_bytes(helper)
    linked = re.search(rb"python(3\d+)t?\.dll", content, re.IGNORECASE)
    return not content or (linked is not None and linked[1].decode() != ours)


def _file_version(path: Path) -> MajorMinor | None:
    version = pe.file_version(read_bytes(path))
    return version[:2] if version else None
