"""Python's include and libs folders, which Triton's compiler needs and an embedded Python lacks."""

from functools import partial
from pathlib import Path

from app.changes.archive import Archive
from app.changes.restore_points import Site
from app.changes.staging import NewFile
from app.changes.tree import join
from app.core.i18n import _

_FOLDERS = {"include": "Include", "libs": "libs"}


def header_files(path: Path, site: Site) -> list[NewFile]:
    """Takes a zip with the two folders at its top, or a NuGet package, which has them under tools/."""
    archive, files = Archive(path), []
    for name, entry in archive.members.items():
        top, _slash, rest = name.removeprefix("tools/").partition("/")
        if rest and top.lower() in _FOLDERS:
            target = join(site.prefix, f"{_FOLDERS[top.lower()]}/{rest}")
            files.append(NewFile(target, entry.file_size, partial(archive.chunks, name)))
    targets = {file.target for file in files}
    if join(site.prefix, "Include/Python.h") not in targets or not any(name.endswith(".lib") for name in targets):
        raise archive.refuse(_("It does not hold Python's include and libs folders."))
    return files
