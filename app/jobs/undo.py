"""The history of an install, and going back in it."""

from dataclasses import dataclass
from pathlib import Path

from app.changes import disk, holders, journal, restore, restore_points
from app.changes.restore_points import Change, RestorePoint
from app.changes.sites import site_of
from app.comfy.stale_launchers import StaleLauncher, stale_launchers
from app.core.errors import SageUpError
from app.core.events import Monitor, Stage
from app.core.i18n import _, ngettext
from app.core.machine import STATE_FOLDER, Layout
from app.core.plan import Part


@dataclass(frozen=True)
class Undone:
    points: tuple[RestorePoint, ...]
    """Newest first. Empty if there was nothing to undo."""
    notes: tuple[str, ...] = ()
    """What the user must be told."""
    kept: tuple[Path, ...] = ()
    """Folders with copies of the files that were changed after they had been installed."""
    launchers: tuple[StaleLauncher, ...] = ()
    """`fix_launchers` is the fix to offer."""


def history(install: Layout | Path) -> list[RestorePoint]:
    """Lists the restore points, newest first."""
    root = install.root if isinstance(install, Layout) else find_root(install)
    journal.recover(root)
    return [restore_points.read_point(root, point_id) for point_id in reversed(restore_points.point_ids(root))]


def find_root(folder: Path) -> Path:
    """Finds the install that a folder belongs to. Where there is a history, it needs neither ComfyUI nor Python."""
    start = folder.resolve()
    if start.exists() and (start / STATE_FOLDER).is_dir():
        return start
    from app.comfy.layout import locate

    try:
        return locate(folder).root
    except SageUpError:
        for root in start.parents if start.exists() else ():
            if (root / STATE_FOLDER).is_dir():
                return root
        raise


def undo(folder: Path, monitor: Monitor, *, steps: int | None = 1, wait: bool = False, force: bool = False) -> Undone:
    """Takes back the last `steps` changes, or all for None. `force` accepts a point that has lost files."""
    install = find_root(folder)
    done: list[RestorePoint] = []
    notes: list[str] = []
    kept: list[Path] = []
    try:
        with journal.exclusive(install) as root:
            chosen = [
                restore_points.read_point(root, point_id) for point_id in restore_points.point_ids(root)[::-1][:steps]
            ]
            if not chosen:
                return Undone(())
            site = restore_points.read_inventory(root, chosen[0].id).site
            holders.require_free(root, site, monitor, wait=wait)
            monitor.emit(Stage(_("Putting the earlier files back")))
            for point in chosen:
                restored = restore.restore(root, point, monitor, force=force)
                done.append(point)
                notes += _notes(install, restored)
                kept += [install / restored.kept_in] if restored.kept_in else []
    except SageUpError as error:
        if done:
            state = ngettext(
                "{count} change was undone before that.", "{count} changes were undone before that.", len(done)
            )
            error.state = " ".join([state.format(count=len(done)), *notes])
        raise
    launchers = stale_launchers(install, site)
    return Undone(tuple(done), (*notes, *(launcher.warning for launcher in launchers)), tuple(kept), launchers)


def forget(folder: Path, point_id: int, monitor: Monitor) -> int:
    """Deletes this restore point and all older ones. What is installed stays. Returns the bytes freed."""
    with journal.exclusive(find_root(folder)) as root:
        ids = restore_points.point_ids(root)
        if point_id not in ids:
            raise SageUpError(_("There is no restore point {number}.").format(number=point_id))
        freed = sum(restore_points.read_point(root, one).size for one in ids if one <= point_id)
        restore.forget(root, point_id, monitor)
    return freed


def find_stale_launchers(layout: Layout) -> tuple[StaleLauncher, ...]:
    return stale_launchers(layout.root, site_of(layout))


def fix_launchers(layout: Layout, monitor: Monitor) -> list[Path]:
    """Puts a copy without the flag beside each stale launcher, as a restore point. Returns the copies."""
    from app.changes.transaction import begin

    stale = [launcher for launcher in find_stale_launchers(layout) if launcher.can_be_fixed]
    new = {one.copy_path: one.fixed_content() for one in stale if not disk.exists(one.copy_path)}
    if new:
        with begin(layout, monitor) as transaction:
            summary = _("Add launchers that do not ask for a missing package")
            transaction.put_files(Change(Part.EXTRAS, "launchers", summary=summary), new)
            transaction.commit()
    return [launcher.copy_path for launcher in stale]


def describe(point: RestorePoint) -> str:
    return "; ".join(change.summary or f"{change.name} {change.version or ''}".strip() for change in point.changes)


def _notes(root: Path, restored: restore.Restored) -> list[str]:
    changed = ngettext(
        "{count} file ({file}) was changed or added after the install. A copy is kept in {folder}.",
        "{count} files (such as {file}) were changed or added after the install. Copies are kept in {folder}.",
        len(restored.kept),
    )
    missing = ngettext(
        "{count} installed file ({file}) had already been removed.",
        "{count} installed files (such as {file}) had already been removed.",
        len(restored.missing),
    )
    lost = ngettext(
        "{count} earlier file ({file}) could not be put back.",
        "{count} earlier files (such as {file}) could not be put back.",
        len(restored.lost),
    )
    return [
        text.format(count=len(files), file=files[0], folder=root / (restored.kept_in or ""))
        for text, files in ((changed, restored.kept), (missing, restored.missing), (lost, restored.lost))
        if files
    ]
