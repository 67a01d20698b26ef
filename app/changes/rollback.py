"""Runs one half of a journal backwards, in an install that other programs may have changed since.

It looks at each file before it moves it. A package that pip has installed meanwhile stays whole and in place, and what
can go neither back nor away is set aside in `.sageup/kept/`. Each pass decides from the disk alone, so it can be cut
off and begun again.
"""

import filecmp
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import partial
from pathlib import Path

from app.changes import disk, fingerprints, set_aside
from app.changes.errors import ChangedMeanwhile, FolderGone
from app.changes.expectations import Expectations, Move
from app.changes.ownership import Distribution, FileOwners
from app.changes.sites import ignores_case, missing_folder, own_folders, python_minor
from app.changes.state_folder import WORK
from app.changes.tree import Tree, absolute, ancestors, join
from app.core.machine import STATE_FOLDER
from app.detect.files import names_in

_PASSES = 6


class _Fate(Enum):
    STAY = auto()
    RETURN = auto()
    KEEP = auto()


def take_back_arrivals(root: Path, leaving: Sequence[Move], arriving: Sequence[Move], expected: Expectations) -> None:
    _until_settled(root, expected, lambda mover: _Pass(mover, expected, leaving, arriving).take_back_arrivals())


def bring_back_departures(root: Path, leaving: Sequence[Move], expected: Expectations) -> None:
    _until_settled(root, expected, lambda mover: _Pass(mover, expected, leaving, ()).bring_back_departures())


def _until_settled(root: Path, expected: Expectations, one_pass: Callable[["_Mover"], None]) -> None:
    """Looks again after moving, since another program may be at work at this very moment."""
    mover = _Mover(root, expected)
    for remaining in reversed(range(_PASSES)):
        count = len(mover.touched)
        mover.look()
        try:
            one_pass(mover)
        except (ChangedMeanwhile, FileExistsError, FileNotFoundError, NotADirectoryError):
            if not remaining:
                raise
            continue
        if len(mover.touched) == count:
            break
    disk.flush_folders(absolute(root, folder) for folder in sorted(ancestors(mover.touched) | {""}))


def _is_in_install(path: str) -> bool:
    return not path.startswith(STATE_FOLDER + "/")


class _Mover:
    """Makes the moves of a pass, for as long as no other program has brought a package since it looked."""

    def __init__(self, root: Path, expected: Expectations) -> None:
        self.root = root
        self._site = expected.site.site_packages
        self._known = {*expected.neighbours, *ancestors(expected.arriving)}
        self._seen: object = None
        self.touched: list[str] = []
        self._set_aside_in = set_aside.new_recovery_folder(root)

    def look(self) -> None:
        self._seen = self._strangers()

    def _strangers(self) -> object:
        folder = absolute(self.root, self._site)
        if not folder.is_dir():
            return None
        infos = {join(self._site, name) for name in names_in(folder) if name.endswith(".dist-info")}
        return folder.stat().st_ino, infos - self._known

    def exists(self, path: str) -> bool:
        return disk.exists(absolute(self.root, path))

    def move(self, source: str, target: str) -> None:
        destination = absolute(self.root, target)
        if not destination.parent.is_dir():
            destination.parent.mkdir(parents=True)
        disk.move(absolute(self.root, source), destination)
        self.touched += [source, target]
        if self._strangers() != self._seen:
            absolute(self.root, source).parent.mkdir(parents=True, exist_ok=True)
            disk.move(destination, absolute(self.root, source))
            raise ChangedMeanwhile

    def keep(self, source: str, name: str) -> None:
        if self.exists(join(self._set_aside_in, name)):
            self._set_aside_in = set_aside.new_recovery_folder(self.root)
        self.move(source, join(self._set_aside_in, name))


class _Pass:
    """One look at the install, and the moves that follow from it."""

    def __init__(self, mover: _Mover, expected: Expectations, leaving: Sequence[Move], arriving: Sequence[Move]):
        self._mover, self._expected, self._arriving = mover, expected, arriving
        self._leaving = leaving
        self._saved_at, self._staged_at = dict(leaving), {target: source for source, target in arriving}
        site = expected.site
        # A folder above a move was no link when the move was made. If it is one now, the files lie behind it.
        followed = own_folders(site) | ancestors([*self._saved_at, *self._staged_at])
        self._tree = tree = Tree(mover.root, ignores_case(site), followed)
        self._marks = {tree.key(path): mark for path, mark in expected.arriving.items()}
        self._owners = FileOwners(tree, site)
        self._is_another_python = bool(expected.python) and python_minor(mover.root, site) not in (
            None,
            expected.python,
        )
        self._newcomers = [one for one in self._owners.distributions if self._is_newcomer(one)]
        self._claimed = self._claims(self._newcomers)
        self._claimed_folders = ancestors(self._claimed)

    def take_back_arrivals(self) -> None:
        tree = self._tree
        unmoved = {
            tree.key(target + file.removeprefix(source))
            for source, target in self._arriving
            if tree.find(source)
            for file in tree.files(source)
        }
        arrived = self._marks.keys() - unmoved
        self._require_folders([target for target in self._staged_at if not self._mover.exists(self._staged_at[target])])
        begun = arrived | ancestors(arrived)
        for source, target in reversed(self._arriving):
            if not _is_in_install(target):
                if not self._mover.exists(source) and self._mover.exists(target):
                    self._mover.move(target, source)
                continue
            if tree.find(source):
                self._rescue(source, target)
            if tree.find(target) and (not tree.find(source) or tree.key(target) in begun):
                self._sort(target, target, source, partial(self._fate_of_arrival, target, arrived))

    def bring_back_departures(self) -> None:
        tree = self._tree
        moved = [(source, target) for source, target in reversed(self._leaving) if tree.find(target)]
        self._require_folders([source for source, _target in moved])
        outdated = self._outdated_files()

        def fate(path: str) -> _Fate:
            if self._is_needed_by_newcomer(path):
                # The newcomer's own file may have left with its folder, and have come back only in this pass.
                return _Fate.KEEP if tree.find(path) or self._mover.exists(path) else _Fate.RETURN
            return _Fate.KEEP if path in outdated or self._is_in_another_python(path) else _Fate.RETURN

        for source, target in moved:
            self._sort(target, source, source, fate)
        remains = [
            path for path in tree.find_all(outdated) if not (tree.is_folder(path) or self._is_needed_by_newcomer(path))
        ]
        for path in sorted(remains):
            self._mover.keep(path, path)
        for folder in sorted(ancestors(outdated) - own_folders(self._expected.site), reverse=True):
            disk.delete_if_empty(tree.path(folder))

    def _sort(self, place: str, name: str, home: str, fate_of: Callable[[str], _Fate]) -> None:
        """Gives each file in `place` its fate, moving whole folders where it can. `name` is its path in the install."""
        tree, mover = self._tree, self._mover
        if not mover.exists(place):
            return
        files = [name + file.removeprefix(place) for file in tree.files(place)]
        fates = {fate_of(file) for file in files} or {_Fate.RETURN}
        if fates == {_Fate.STAY}:
            return
        if fates == {_Fate.KEEP}:
            mover.keep(place, name)
            return
        if mover.exists(home) and not (tree.is_folder(place) and tree.path(home).is_dir()):
            mover.keep(home, name)
        if fates == {_Fate.RETURN} and not mover.exists(home):
            mover.move(place, home)
            return
        for child in tree.listing(place):
            self._sort(join(place, child), join(name, child), join(home, child), fate_of)
        disk.delete_if_empty(tree.path(place))

    def _fate_of_arrival(self, top: str, arrived: set[str], path: str) -> _Fate:
        key = self._tree.key(path)
        if self._is_needed_by_newcomer(path):
            return _Fate.STAY
        if key in arrived and fingerprints.is_untouched(self._tree.path(path), self._marks[key]):
            return _Fate.RETURN
        if self._is_in_another_python(path):
            return _Fate.STAY
        if key in arrived:
            return _Fate.KEEP
        if self._tree.key(top) in self._claimed_folders:
            return _Fate.STAY
        if not self._marks:  # an undo by release 0.1.0: all goes back into the restore point, and none is deleted
            return _Fate.RETURN
        return _Fate.RETURN if fingerprints.is_cache(path) else _Fate.KEEP

    def _rescue(self, source: str, target: str) -> None:
        """Gets out of the work folder what another program wrote just as it was being moved there."""
        tree = self._tree
        for file in tree.files(source):
            path = target + file.removeprefix(source)
            mark, now = self._marks.get(tree.key(path)), fingerprints.stamp(tree.path(file))
            unchanged = mark and (now[1:] == mark[1:] or fingerprints.is_untouched(tree.path(file), mark))
            if unchanged or fingerprints.is_cache(file):
                continue
            if tree.key(path) in self._claimed and not self._mover.exists(path):
                self._mover.move(file, path)
            elif file.startswith(WORK + "/") and not file.startswith(WORK + "/point/"):
                self._mover.keep(file, path)

    def _is_newcomer(self, one: Distribution) -> bool:
        """Whether another program has installed this package since the change began."""
        tree = self._tree
        marks = {file: self._marks.get(tree.key(file)) for file in tree.files(one.info)}
        has_arrived = (mark and fingerprints.is_untouched(tree.path(file), mark) for file, mark in marks.items())
        if self._arriving and all(has_arrived):
            return False
        if one.info not in self._expected.neighbours:
            return True
        if self._is_another_python and len(self._owners.named(one.name)) == 1:
            return all(map(tree.find, self._owners.recorded_paths(one)))
        # While the old package returns file by file, part of its folder is still saved.
        return any(map(self._is_saved, marks))

    def _is_needed_by_newcomer(self, path: str) -> bool:
        """As one of its files, or as a folder or a link that they lie behind."""
        key = self._tree.key(path)
        return key in self._claimed or key in self._claimed_folders

    def _is_saved(self, path: str) -> bool:
        holders = ({path} | ancestors([path])) & self._saved_at.keys()
        return any(self._tree.find(self._saved_at[one] + path.removeprefix(one)) for one in holders)

    def _claims(self, distributions: Iterable[Distribution]) -> set[str]:
        return {
            self._tree.key(path)
            for one in distributions
            for path in (*self._owners.recorded_paths(one), *self._tree.files(one.info))
        }

    def _outdated_files(self) -> set[str]:
        """The files of the old packages that another program has replaced or removed since."""
        tree, packages = self._tree, self._expected.packages
        inside = self._expected.site.site_packages + "/"
        vanished = {
            source
            for source, target in self._leaving
            if source.startswith(inside) and not (tree.find(source) or tree.find(target) or "__pycache__" in source)
        }
        if self._newcomers:  # then even one missing file is another installer's doing, and no virus scanner's
            files_inside = (file for files in packages.values() for file in files if file.startswith(inside))
            vanished |= {
                file
                for file in files_inside
                if not (tree.find(file) or self._is_saved(file) or fingerprints.is_cache(file))
            }
        names = {one.name for one in self._newcomers} & packages.keys()
        for name, files in packages.items():
            if not vanished.isdisjoint({*files} | ancestors(files)) or any(map(self._is_overwritten, files)):
                names.add(name)
        outdated = {file for name in names for file in packages[name]}
        if not outdated:
            return outdated
        others = self._claims(one for one in self._owners.distributions if one.name not in names)
        others |= ancestors(others)
        return {file for file in outdated if tree.key(file) not in others}

    def _is_overwritten(self, file: str) -> bool:
        """Whether a newcomer has put other content in this saved file's place."""
        tree = self._tree
        if not (found := tree.find(file)):
            return False
        if tree.key(file) not in self._claimed:
            return tree.is_folder(found) and tree.key(file) in self._claimed_folders  # it was a link to a folder
        for holder in ({file} | ancestors([file])) & self._saved_at.keys():
            if saved := tree.find(self._saved_at[holder] + file.removeprefix(holder)):
                return not filecmp.cmp(tree.path(saved), tree.path(found), shallow=False)
        return False

    def _is_in_another_python(self, path: str) -> bool:
        site = self._expected.site
        return self._is_another_python and path.startswith((site.site_packages + "/", site.scripts + "/"))

    def _require_folders(self, paths: Sequence[str]) -> None:
        if folder := missing_folder(self._tree, self._expected.site, paths):
            raise FolderGone(self._tree.path(folder), unfinished=True)
