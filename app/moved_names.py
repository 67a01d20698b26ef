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
from operator import attrgetter
from types import ModuleType
from typing import Any

MOVED: dict[str, str] = {
    # Keep the rows in alphabetical order, so that two changes seldom meet.
    "app.changes.installed": "app.changes.ownership",
    "app.changes.installed:Installed": "app.changes.ownership:FileOwners",
    "app.changes.journal:new_kept_folder": "app.changes.kept:new_kept_folder",
    "app.changes.launchers": "app.comfy.stale_launchers",
    "app.changes.pe": "app.core.pe",
    "app.changes.points": "app.changes.restore_points",
    "app.changes.stored": "app.changes.state_folder",
    "app.changes.stored:FORMAT": "app.core.store:HISTORY.version",
    "app.changes.stored:encode": "app.core.store:HISTORY.encode",
    "app.changes.wheels:Wheel": "app.changes.wheels:WheelFile",
    "app.core.plain": "app.core.json_data",
    "app.core.plain:from_plain": "app.core.json_data:from_json_data",
    "app.core.plain:to_plain": "app.core.json_data:to_json_data",
    "app.core.preferences:FORMAT": "app.core.store:PREFERENCES.version",
    "app.detect.gpus:read_gpus": "app.comfy.comfyui:read_gpus",
    "app.detect.launchers": "app.comfy.managers",
    "app.detect.layout": "app.comfy.layout",
    "app.detect.machine": "app.comfy.machine",
    "app.detect.machine_file:FORMAT": "app.core.store:MACHINE_FILE.version",
    "app.detect.search": "app.comfy.search",
    "app.doctor.banner": "app.doctor.logs.banner",
    "app.doctor.causes:Kind": "app.doctor.causes:CauseKind",
    "app.doctor.decoding": "app.doctor.logs.lines",
    "app.doctor.launchers": "app.comfy.launchers",
    "app.doctor.launchers:FLASH_FLAG": "app.comfy.flags:FLASH_FLAG",
    "app.doctor.launchers:SAGE_FLAG": "app.comfy.flags:SAGE_FLAG",
    "app.doctor.log": "app.doctor.logs.log",
    "app.doctor.phrases": "app.doctor.logs.phrases",
    "app.doctor.privacy": "app.core.privacy",
    "app.doctor.reading": "app.doctor.log_findings",
    "app.doctor.runs": "app.doctor.logs.runs",
    "app.doctor.surroundings:user_name": "app.core.privacy:user_name",
    "app.doctor.versions": "app.resolver.fit",
    "app.doctor.versions:version_faults": "app.resolver.fit:causes_in_versions",
    "app.download.settings:FORMAT": "app.core.store:NETWORK_SETTINGS.version",
    "app.jobs.apply": "app.apply.steps",
    "app.jobs.bundle:FORMAT": "app.core.store:BUNDLE.version",
    "app.jobs.curate": "app.catalog.curate",
    "app.jobs.fallback": "app.apply.fallback",
    "app.jobs.install:Installed": "app.jobs.install:InstallResult",
    "app.jobs.known": "app.catalog.index",
    "app.jobs.known:known_index": "app.catalog.index:current_index",
    "app.jobs.listings": "app.catalog.listings",
    "app.jobs.moved": "app.changes.outside_updates",
    "app.jobs.moved:untested_moves": "app.jobs.overview:untested_updates",
    "app.jobs.moved:what_moved": "app.changes.outside_updates:describe_updates",
    "app.jobs.node:FORMAT": "app.core.store:NODE_SETTINGS.version",
    "app.jobs.practice:FORMAT": "app.core.store:PRACTICE_MARK.version",
    "app.jobs.publishers": "app.catalog.publishers",
    "app.jobs.recover": "app.changes.recovery",
    "app.jobs.remote_wheel": "app.catalog.remote_wheel",
    "app.jobs.results": "app.verify.results",
    "app.jobs.results:FORMAT": "app.core.store:TEST_RESULT.version",
    "app.jobs.start:launch_command": "app.comfy.control:launch_command",
    "app.jobs.summary": "app.verify.summary",
    "app.jobs.unpack": "app.download.seven_zip",
    "app.resolver.builds:Pair": "app.resolver.builds:MajorMinor",
    "app.resolver.builds:pair": "app.resolver.builds:major_minor",
    "app.resolver.drift": "app.resolver.fit",
    "app.resolver.drift:Drift": "app.resolver.fit:Mismatch",
    "app.resolver.drift:find_drift": "app.resolver.fit:find_mismatches",
    "app.resolver.rules:Card": "app.resolver.rules:CardNeeds",
    "app.resolver.rules:FORMAT": "app.core.store:INDEX.version",
    "app.resolver.rules:check_format": "app.core.store:INDEX.check",
    "app.resolver.wheels:Wheel": "app.resolver.wheels:PublishedWheel",
    "app.ui.kit.controls:Kind": "app.ui.kit.controls:ButtonStyle",
    "app.ui.kit.layouts:Part": "app.ui.kit.layouts:MaybeWidget",
    "app.ui.plan_view:extras_list": "app.ui.extras_view:extras_list",
    "app.verify.judging:PROFILE_FORMAT": "app.core.store:PROFILE.version",
    "app.verify.startup:known_flags": "app.comfy.flags:known_flags",
    "app.verify.startup:scratch_flags": "app.comfy.trial:scratch_flags",
    "app.workflow.comparison:Pair": "app.workflow.comparison:PicturePair",
    "app.workflow.flags": "app.comfy.flags",
    "app.workflow.flags:launcher_words": "app.comfy.launchers:launcher_words",
    "app.workflow.flags:usual_flags": "app.comfy.launch:usual_flags",
    "app.workflow.report:anonymous": "app.core.privacy:anonymous_title",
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
            return attrgetter(new_name)(importlib.import_module(new_module))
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
