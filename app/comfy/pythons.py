"""Picks the Python that belongs to a ComfyUI's code folder, out of those inside it and beside it."""

from pathlib import Path

from app.comfy.launchers import launchers_of
from app.detect.environment import Environment, environment_at
from app.detect.files import is_dir, is_file, names_in

_VENV_NAMES = (".venv", "venv", "env")


def named_environment(code: Path) -> Environment | None:
    """The one that ComfyUI's launchers name or activate, if they agree. The system's own Python never counts."""
    pythons = {start.python for launcher in launchers_of(code, code) for start in launcher.starts if start.python}
    named = set()
    for python in pythons:
        prefix = (python.parent.parent if python.parent.name.lower() in ("bin", "scripts") else python.parent).resolve()
        environment = environment_at(prefix)
        if environment and (prefix.parent in (code, code.parent) or kind_of(environment) != "portable"):
            named.add(environment)
    return named.pop() if len(named) == 1 else None


def usual_environment(code: Path) -> Environment | None:
    """A venv of any name inside the code folder, or else one of a usual name beside it. One with torch comes first."""
    others = [code / name for name in names_in(code) if is_file(code / name / "pyvenv.cfg")]
    prefixes = [*(code / name for name in _VENV_NAMES), *others, *(code.parent / name for name in _VENV_NAMES)]
    found = filter(None, map(environment_at, prefixes))
    return min(found, key=lambda each: (each.prefix.parent != code, not _holds(each, "torch")), default=None)


def other_environment(code: Path) -> Environment | None:
    """A Python of any name inside or beside the code folder. Beside it may be other projects, so it must stand out."""
    for folder in (code, code.parent):
        prefixes = (folder / name for name in names_in(folder) if name != code.name)
        found = list(filter(None, map(environment_at, prefixes)))
        likely_names = [each for each in found if folder == code or _has_likely_name(each.prefix)]
        with_comfyui = [each for each in found if _holds(each, "comfyui_frontend_package")]
        with_torch = [each for each in found if _holds(each, "torch")]
        for group in (with_comfyui, with_torch, likely_names):
            if len(group) == 1:
                return group[0]
    return None


def kind_of(environment: Environment) -> str:
    """The `Layout.kind` of an install that has this Python and that no program manages."""
    if is_file(environment.prefix / "pyvenv.cfg") or environment.prefix.name in _VENV_NAMES:
        return "venv"
    return "conda" if is_dir(environment.prefix / "conda-meta") else "portable"


def _holds(environment: Environment, package: str) -> bool:
    entries = names_in(environment.site_packages)
    return any(entry == package or entry.startswith(f"{package}-") for entry in entries)


def _has_likely_name(prefix: Path) -> bool:
    name = prefix.name.lower()
    return name == "python" or "comfy" in name
