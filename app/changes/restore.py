"""Takes the newest restore point back, whole or in part, from nothing but its own records."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from app.changes import holders, journal, restore_points, switch
from app.changes.errors import DamagedState
from app.changes.ownership import FileOwners
from app.changes.restore_points import Fingerprint, Footprint, Inventory, RestorePoint
from app.changes.sites import live_tree, mirror_tree
from app.changes.state_folder import KEPT, WORK
from app.changes.tree import BYTECODE_FOLDER, UP, Tree, ancestors, join, parent
from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _, ngettext
from app.core.machine import STATE_FOLDER
from app.core.plan import Part

_ALWAYS_HASHED_BYTES = 8 * 2**20
"""A larger file counts as untouched if its size and time are."""


@dataclass(frozen=True)
class Restored:
    kept: tuple[str, ...]
    """Files that were changed or added since the install."""
    kept_in: str | None
    missing: tuple[str, ...]
    """Files of the change that had gone since."""
    lost: tuple[str, ...]
    """Earlier files that had gone from the restore point."""


class IncompletePoint(SageUpError):
    def __init__(self, lost: Sequence[str]) -> None:
        what = ngettext(
            "The restore point has lost {count} file ({file}), perhaps to a virus scanner.",
            "The restore point has lost {count} files (such as {file}), perhaps to a virus scanner.",
            len(lost),
        )
        super().__init__(
            what.format(count=len(lost), file=lost[0]),
            _("Restore what is missing from the scanner's quarantine, or undo without it (sageup undo --force)."),
        )


def restore(
    root: Path, point: RestorePoint, monitor: Monitor, parts: Collection[Part] | None = None, *, force: bool = False
) -> Restored:
    """Takes a restore point back. Call inside `journal.exclusive`. With `parts`, the point's other changes stay."""
    inventory, folder = restore_points.read_inventory(root, point.id), restore_points.folder_of(point.id)
    if len(inventory.footprints) != len(point.changes):
        raise DamagedState(root / folder)
    stays = [parts is not None and change.part not in parts for change in point.changes]
    staying = [one for one, stay in zip(inventory.footprints, stays, strict=True) if stay]
    leaving = [one for one, stay in zip(inventory.footprints, stays, strict=True) if not stay]
    live, store = live_tree(root, inventory.site), mirror_tree(root / folder / restore_points.OLD_FILES, inventory.site)
    _require_outside_folders(live, inventory)
    lost = tuple(file for file in inventory.saved if store.find(file) is None)
    if lost and not force:
        raise IncompletePoint(lost)

    ours = {path: mark for one in leaving for path, mark in one.added.items()}
    gone = _departures(live, inventory, leaving, staying)
    held = _held(store, staying)
    arrivals = switch.arrivals(store, live, gone, held)
    gone.update(arrivals.displaced)
    kept = _changed_since(live, gone, ours, monitor)

    work = journal.fresh_work_folder(root)
    out = [(path, f"{WORK}/kept/{path}") for path in kept]
    out += [(path, f"{WORK}/gone/{path}") for path in sorted(gone - {*kept})]
    back: list[journal.Move] = []
    if staying:
        changes = tuple(change for change, stay in zip(point.changes, stays, strict=True) if stay)
        saved = tuple(file for path in sorted(held) for file in store.files(path) if not store.is_folder(path))
        size = sum(store.path(file).lstat().st_size for file in saved)
        made = _still_made(live, inventory, staying, arrivals)
        rest = replace(inventory, footprints=tuple(staying), made_folders=made, saved=saved)
        restore_points.write_point(work / "rest", replace(point, changes=changes, size=size), rest)
        for name in (restore_points.SUMMARY, restore_points.INVENTORY):
            out.append((f"{folder}/{name}", f"{WORK}/point/{name}"))
            back.append((f"{WORK}/rest/{name}", f"{folder}/{name}"))
    else:
        out += [(folder, f"{WORK}/point"), *_state_files(root, live)]
        folder = f"{WORK}/point"
    for number, (source, target) in enumerate(arrivals.moves):
        if source is None:
            (work / str(number)).mkdir()
        back.append((f"{folder}/{restore_points.OLD_FILES}/{source}" if source else f"{WORK}/{number}", target))
    kept_in = journal.new_kept_folder(root) if kept else None
    if kept_in:
        (root / KEPT).mkdir(exist_ok=True)
        back.append((f"{WORK}/kept", kept_in))
    with holders.naming_holders(root, inventory.site):
        journal.run(root, journal.Journal(out, back), monitor)
    return Restored(tuple(kept), kept_in, tuple(path for path in ours if live.find(path) is None), lost)


def _require_outside_folders(live: Tree, inventory: Inventory) -> None:
    touched = ancestors(path for one in inventory.footprints for path in (*one.added, *one.removed))
    for folder in (inventory.site.prefix, inventory.site.custom_nodes):
        if folder.startswith(UP) and folder in touched and live.find(folder) is None:
            raise SageUpError(
                _("The folder {folder}, which this change was made in, is no longer beside ComfyUI.").format(
                    folder=folder.replace(UP, "..")
                ),
                _("Move the two folders next to each other again, as they were."),
            )


def _departures(live: Tree, inventory: Inventory, leaving: list[Footprint], staying: list[Footprint]) -> set[str]:
    files = {path for one in leaving for path in live.find_all(one.added) if not live.is_folder(path)}
    installed, packages = FileOwners(live, inventory.site), {one.package for one in leaving}
    others = live.find_all(path for one in staying for path in one.added)
    known = {*inventory.neighbours} | ancestors(files | others)
    newcomers = [one for one in installed.distributions if one.info not in known]
    successors = [one for one in newcomers if one.name in packages]  # pip has put another version in its place
    by_pip = {file for one in successors for file in (*installed.listed_files(one), *live.files(one.info))}
    files |= by_pip
    others |= installed.claimed([one for one in newcomers if one.name not in packages], files)

    shared = ancestors(others)
    made = {folder for folder in live.find_all(inventory.made_folders) if live.is_folder(folder)}
    # What is left in a package's folder would still be importable, so it leaves too.
    swept = {
        folder
        for folder in made & ancestors(files)
        if folder not in shared and not live.is_fixed(folder) and not folder.endswith(BYTECODE_FOLDER)
    }
    for folder in swept:
        if parent(folder) not in swept:
            files.update(path for path, _is_folder in live.walk(folder))
    files -= others
    files |= live.bytecode_of([*files, *(path for one in leaving for path in one.added if not live.find(path))])
    may_go = made | {folder for folder in ancestors(by_pip) if not live.is_fixed(folder)}
    return switch.departures(live, files, may_go.__contains__, also=made - shared)


def _held(store: Tree, staying: list[Footprint]) -> set[str]:
    """What stays in the store, because a change that stays has replaced it."""
    paths = [path for one in staying for path in (*one.added, *one.removed)]
    in_the_way = {path for path in store.find_all(ancestors(paths)) if not store.is_folder(path)}
    return {found for path in store.find_all(paths) | in_the_way for found, _is_folder in store.walk(path)}


def _changed_since(live: Tree, gone: Iterable[str], ours: Mapping[str, Fingerprint], monitor: Monitor) -> list[str]:
    marks = {live.find(path): mark for path, mark in ours.items()}
    changed = []
    for file in sorted({file for path in gone for file in live.files(path)}):
        monitor.check_cancelled()
        mark = marks.get(file)
        is_cache = mark is None and parent(file).endswith(BYTECODE_FOLDER) and file.endswith((".pyc", ".nbi", ".nbc"))
        if not is_cache and (mark is None or not _is_untouched(live.path(file), mark)):
            changed.append(file)
    return changed


def _is_untouched(path: Path, mark: Fingerprint) -> bool:
    status = path.lstat()
    if status.st_size != mark.size or path.is_symlink():
        return False
    if status.st_size > _ALWAYS_HASHED_BYTES and status.st_mtime_ns == mark.modified_ns:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == mark.sha256


def _still_made(
    live: Tree, inventory: Inventory, staying: list[Footprint], arrivals: switch.Arrivals
) -> tuple[str, ...]:
    in_use = ancestors(live.key(path) for one in staying for path in one.added)
    in_use |= {join(folder, BYTECODE_FOLDER) for folder in in_use}
    restored = {live.key(target) for _source, target in arrivals.moves}
    in_use -= restored | ancestors(restored)
    return tuple(folder for folder in inventory.made_folders if live.key(folder) in in_use)


def _state_files(root: Path, live: Tree) -> list[journal.Move]:
    """Files such as the router's profile leave with the last restore point."""
    if len(restore_points.point_ids(root)) > 1:
        return []
    names = [name for name, is_folder in live.listing(STATE_FOLDER).items() if not is_folder]
    return [(f"{STATE_FOLDER}/{name}", f"{WORK}/state/{name}") for name in names]


def forget(root: Path, point_id: int, monitor: Monitor) -> None:
    """Deletes this point and all older ones, whose undo depends on it. Call inside `journal.exclusive`."""
    journal.fresh_work_folder(root)
    old = [
        (restore_points.folder_of(one), f"{WORK}/{one}") for one in restore_points.point_ids(root) if one <= point_id
    ]
    journal.run(root, journal.Journal(old, []), monitor)
