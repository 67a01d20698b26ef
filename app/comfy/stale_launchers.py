"""Launchers that would stop ComfyUI by asking for a package that is not there. They are read, never rewritten."""

import re
from dataclasses import dataclass
from pathlib import Path

from app.changes.restore_points import Site
from app.changes.tree import absolute, join
from app.core.i18n import _

_FLAGS = {"--use-sage-attention": "sageattention", "--use-flash-attention": "flash_attn"}
_SUFFIXES = (".bat", ".cmd", ".ps1", ".sh")
_COMMENT = re.compile(rb"\s*(@?rem\s|::|#|@?echo\s)", re.IGNORECASE)
_MAX_BYTES = 2**20


@dataclass(frozen=True)
class StaleLauncher:
    path: Path
    flags: tuple[str, ...]

    @property
    def copy_path(self) -> Path:
        return self.path.with_stem(f"{self.path.stem}_plain_attention")

    @property
    def warning(self) -> str:
        return _(
            "{file} asks for {flags}, which is no longer installed, so ComfyUI will not start from it. "
            "Delete those words from the file, or let SageUp make a copy without them (sageup launchers --fix)."
        ).format(file=self.path.name, flags=" ".join(self.flags))

    def fixed_content(self) -> bytes:
        content = self.path.read_bytes()
        for flag in self.flags:
            for encoding in ("ascii", "utf-16-le"):
                content = content.replace(f" {flag}".encode(encoding), b"").replace(flag.encode(encoding), b"")
        return content


def stale_launchers(root: Path, site: Site) -> tuple[StaleLauncher, ...]:
    absent = [
        flag
        for flag, package in _FLAGS.items()
        if not absolute(root, join(site.site_packages, f"{package}/__init__.py")).exists()
    ]
    found = []
    for folder in dict.fromkeys((root, root / "advanced", absolute(root, site.comfy_dir))):
        for path in sorted(folder.glob("*")):
            commands = _commands(path) if path.suffix.lower() in _SUFFIXES else b""
            if flags := tuple(flag for flag in absent if flag.encode() in commands):
                found.append(StaleLauncher(path, flags))
    return tuple(found)


def _commands(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES).replace(b"\0", b"")  # Notepad may have saved it as UTF-16
    except OSError:
        return b""
    return b"\n".join(line for line in content.lstrip(b"\xef\xbb\xbf\xff\xfe").splitlines() if not _COMMENT.match(line))
