"""From any folder of an install to where its parts are."""

import os
from pathlib import Path

from app.comfy import managers
from app.core.errors import SageUpError
from app.core.i18n import _
from app.core.machine import Layout
from app.detect.environment import Environment, environment_at
from app.detect.files import child, is_dir, is_file, names_in

_EMBEDDED_NAMES = ("python_embeded", "python_embedded", "python_standalone")
_VENV_NAMES = (".venv", "venv", "env")
_COMFY_MARKS = frozenset({"comfy", "custom_nodes", "comfyui_version.py", "folder_paths.py"})
_WRAPPER_NAMES = ("ComfyUI_windows_portable", "ComfyUI-Easy-Install")


def locate(folder: Path) -> Layout:
    """`folder` is the install's root, or any folder or file inside it."""
    given = Path(os.path.abspath(folder))  # noqa: PTH100  (resolving would follow a linked models folder away)
    if not (is_dir(given) or is_file(given)):
        raise SageUpError(_("The folder {folder} does not exist.").format(folder=given), _where_to_look())
    for start in dict.fromkeys((given, given.resolve())):
        for ancestor in (start, *start.parents):
            layout = layout_at(ancestor)
            if layout and (ancestor == start or ancestor.resolve().is_relative_to(layout.root)):
                return layout
    for name in _WRAPPER_NAMES:
        if layout := layout_at(given / name):
            return layout
    code = next(filter(None, map(_code_in, (given, *given.parents))), None)
    if code and (given.is_relative_to(code) or code.parent == given):
        raise SageUpError(
            _("ComfyUI is in {folder}, but it has no Python of its own there.").format(folder=code),
            _("SageUp works with the portable ComfyUI, or with one that has a venv folder in it or beside it."),
        )
    raise SageUpError(_("{folder} is not a ComfyUI folder.").format(folder=given), _where_to_look())


def layout_at(folder: Path) -> Layout | None:
    """The install whose root or code folder is exactly `folder`."""
    folder = folder.resolve()
    if "custom_nodes" in folder.parts:
        return None  # a node may have a main.py and a venv of its own
    code = _code_in(folder)
    if code and (layout := _portable(code) or _with_venv(code)):
        return layout
    return _split_desktop(folder) or (_with_conda(code) if code else None)


def _where_to_look() -> str:
    return _("Choose the folder that holds run_nvidia_gpu.bat, or the one that holds ComfyUI's main.py.")


def _code_in(folder: Path) -> Path | None:
    for candidate in (folder, folder / "ComfyUI", folder / "app"):
        if is_file(candidate / "main.py") and (
            candidate.name.lower() == "comfyui" or _COMFY_MARKS.intersection(names_in(candidate))
        ):
            return candidate
    return None


def _portable(code: Path) -> Layout | None:
    root = code.parent
    for name in _EMBEDDED_NAMES:
        if (prefix := child(root, name)) and (environment := environment_at(prefix)):
            easy = any("easy-install" in name.lower() for name in (root.name, *names_in(root)))
            return _layout("easy-install" if easy else "portable", root, code, code, environment)
    return None


def _with_venv(code: Path) -> Layout | None:
    parent = code.parent
    # Inside, a venv may have any name. Beside, only the usual ones: the parent may hold other projects.
    others = [code / name for name in names_in(code) if is_file(code / name / "pyvenv.cfg")]
    prefixes = [*(code / name for name in _VENV_NAMES), *others, *(parent / name for name in _VENV_NAMES)]
    found = list(filter(None, map(environment_at, prefixes)))
    if not found:
        return None
    environment = min(found, key=lambda each: (each.prefix.parent != code, not is_dir(each.site_packages / "torch")))
    if is_dir(parent / "standalone-env") or parent in managers.desktop_folders():
        return _layout("desktop", parent, code, code, environment)
    if code.name == "app" and (is_file(parent / "pinokio.js") or parent.parent.name == "api"):
        return _layout("pinokio", parent, code, code, environment)
    kind = "stability-matrix" if parent.name == "Packages" else "venv"
    return _layout(kind, environment.prefix.parent, code, code, environment)


def _with_conda(code: Path) -> Layout | None:
    """Nothing ties a conda environment to a folder, so it counts only if it alone holds ComfyUI's own package."""
    serving = [
        environment
        for environment in filter(None, map(environment_at, managers.conda_environments()))
        if is_dir(environment.site_packages / "comfyui_frontend_package")
    ]
    return _layout("conda", code, code, code, serving[0]) if len(serving) == 1 else None


def _split_desktop(folder: Path) -> Layout | None:
    if not (is_dir(folder / "custom_nodes") or is_dir(folder / "ComfyUI")):
        return None
    for install in managers.split_installs():
        base, code = install.base.resolve(), install.code.resolve()
        if folder in (base, code, code.parent) and is_file(code / "main.py"):
            prefix = install.python.parent.parent.resolve() if install.python else base / ".venv"
            if environment := environment_at(prefix):
                return _layout("desktop", base, code, base, environment)
    return None


def _layout(kind: str, root: Path, code: Path, data: Path, environment: Environment) -> Layout:
    return Layout(
        kind=kind,
        root=root,
        comfy_dir=code,
        custom_nodes=data / "custom_nodes",
        python=environment.python,
        prefix=environment.prefix,
        site_packages=environment.site_packages,
        scripts=environment.scripts,
    )
