"""Random installs, upgrades, undos and faults, against a stack of snapshots."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from app.apply.steps import take_out
from app.comfy.layout import locate
from app.core.errors import SageUpError
from app.core.events import Monitor
from app.jobs.undo import history, undo
from tests.support.faults import at_operation, killed_at, raising
from tests.support.shapes import portable_shape
from tests.support.trees import snapshot
from tests.support.wheels import add_wheels, make_wheel

PATHS = ["{0}/__init__.py", "{0}/deep/er.py", "{0}_alone.py", "shared/{0}.py", "shared/inner/{0}.txt"]
packages = st.dictionaries(
    st.sampled_from(["triton", "sageattention", "other"]), st.sets(st.sampled_from(PATHS), min_size=1), min_size=1
)
faults = st.none() | st.tuples(st.sampled_from(["kill", "full disk"]), st.integers(0, 60))


class Install(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.root = portable_shape(self.folder / "comfy")
        self.model = [({}, snapshot(self.root))]
        self.version = 0

    def teardown(self):
        shutil.rmtree(self.folder)

    def attempt(self, job, fault):
        """Whether the job took effect."""
        count = len(history(self.root))
        if fault is None:
            job()
        elif fault[0] == "kill" and hasattr(os, "fork"):
            killed_at(fault[1], job)
        else:
            try:
                with at_operation(fault[1], raising(OSError(errno.ENOSPC, "No space"))):
                    job()
            except SageUpError:
                return False
        return fault is None or len(history(self.root)) != count

    @rule(chosen=packages, fault=faults, fails=st.booleans())
    def install(self, chosen, fault, fails):
        self.version += 1
        version = str(self.version)
        new = {name: {path.format(name): version for path in sorted(paths)} for name, paths in chosen.items()}
        wheels = [make_wheel(self.folder, name, version, files) for name, files in new.items()]
        if not self.attempt(lambda: add_wheels(self.root, *wheels), fault):
            return
        if fails:
            point = history(self.root)[0]
            take_out(locate(self.root), point, {point.changes[0].part}, Monitor())
            del new[point.changes[0].name]
        if new:
            self.model.append((self.model[-1][0] | new, snapshot(self.root, ignore=[".sageup"])))

    @precondition(lambda self: len(self.model) > 1)
    @rule(fault=faults)
    def undo(self, fault):
        if self.attempt(lambda: undo(self.root, Monitor()), fault):
            self.model.pop()

    @rule()
    def move(self):
        self.root = self.root.rename(self.root.with_name(self.root.name + "x"))

    @invariant()
    def agrees_with_the_model(self):
        assert len(history(self.root)) == len(self.model) - 1
        installed, picture = self.model[-1]
        assert snapshot(self.root, ignore=[".sageup"] if installed else []) == picture
        site = self.root / "python_embeded/Lib/site-packages"
        files = (path for path in site.rglob("*") if path.is_file() and path.parent.suffix != ".dist-info")
        expected = {path: version for package in installed.values() for path, version in package.items()}
        assert {path.relative_to(site).as_posix(): path.read_text() for path in files} == expected
        assert len(list(site.glob("*.dist-info"))) == len(installed)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_folder_follows_a_simple_model(quick):
    run_state_machine_as_test(Install, settings=settings(max_examples=10, stateful_step_count=12))
