"""Keeps every module and name of an earlier release importable from where it was.

`MOVED` leads from the old place to the new one. A row is either

    "old.module": "new.module"              the old module is gone, and its names are looked up in the new one
    "old.module:Name": "new.module:Other"   one name; the old module may be gone or still there

A row for a name wins over the row for its module. This is for other people's programs: ours use the new places.
"""

from __future__ import annotations  # run.py must get far enough to tell an old Python that it is too old

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED: dict[str, str] = {
    # Keep the rows in alphabetical order, so that two changes seldom meet.
}


class Forwarder:
    """An import finder that lets the old modules of a table answer for the names that have left them."""

    def __init__(self, table: dict[str, str]) -> None:
        self._table = table
        self._old_modules = {old.partition(":")[0] for old in table}

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._old_modules:
            return None
        # Asking the other finders, and not the disk, is what makes this work in the frozen app too.
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None) or ModuleSpec(name, None)
        spec.loader = _ForwardingLoader(self, spec.loader)  # type: ignore[assignment]
        return spec

    def look_up(self, module: str, name: str) -> Any:
        """What `module.name` is today."""
        if new_place := self._table.get(f"{module}:{name}"):
            new_module, new_name = new_place.split(":")
            return getattr(importlib.import_module(new_module), new_name)
        if module in self._table and not name.startswith("__"):
            return getattr(importlib.import_module(self._table[module]), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _ForwardingLoader:
    """Loads a module as usual, if it still exists, and gives it a `__getattr__` that consults the table."""

    def __init__(self, forwarder: Forwarder, loader: Any) -> None:
        self._forwarder = forwarder
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = lambda name: self._forwarder.look_up(module.__name__, name)
        if self._loader is not None:
            module.__loader__ = module.__spec__.loader = self._loader
            self._loader.exec_module(module)


def keep_old_names_importable() -> None:
    sys.meta_path.insert(0, Forwarder(MOVED))
