"""Launchers that would stop ComfyUI by asking for a package that is not there, as happens after an undo."""

from dataclasses import dataclass
from pathlib import Path

from app.changes.restore_points import Site
from app.changes.sites import layout_of
from app.comfy.launchers import find_launchers, plain_attention_path, read_launcher
from app.core.i18n import _
from app.detect.packages import read_packages


@dataclass(frozen=True)
class StaleLauncher:
    path: Path
    flags: tuple[str, ...]
    can_be_fixed: bool = True
    """False where the flags cannot safely be taken out of a copy, as when another file sets them."""

    @property
    def copy_path(self) -> Path:
        return plain_attention_path(self.path)

    @property
    def warning(self) -> str:
        text = _(
            "{file} asks for {flags}, which is no longer installed, so ComfyUI will not start from it. "
            "Delete those words from the file, or let SageUp make a copy without them (sageup launchers --fix)."
        )
        if not self.can_be_fixed:
            text = _("{file} asks for something that is not installed, so ComfyUI will not start from it.")
        return text.format(file=self.path.name, flags=" ".join(self.flags))

    def fixed_content(self) -> bytes:
        return read_launcher(self.path).corrected_content(self.flags)


def stale_launchers(root: Path, site: Site) -> tuple[StaleLauncher, ...]:
    """Takes the folders that a restore point recorded, so that it works where the install is no longer recognised."""
    layout = layout_of(root, site)
    packages, _inherited = read_packages(layout)
    return tuple(
        StaleLauncher(launcher.path, tuple(flags), launcher.can_be_corrected(layout, flags))
        for launcher in find_launchers(layout)
        if (flags := launcher.unmet_flags(packages, layout))
    )
