"""Folder snapshots, for byte-for-byte comparisons."""

import hashlib
import os
from pathlib import Path


def snapshot(root, ignore=()):
    """Relative path to content hash, link target or "folder". `ignore` names top-level entries."""
    root, found = Path(root), {}
    for folder, folders, files in os.walk(root):
        if Path(folder) == root:
            folders[:] = [name for name in folders if name not in ignore]
            files = [name for name in files if name not in ignore]
        for path in (Path(folder, name) for name in folders + files):
            found[path.relative_to(root).as_posix()] = _describe(path)
    return found


def _describe(path):
    if path.is_symlink():
        return f"link to {path.readlink()}"
    if path.is_dir():
        return "folder"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
