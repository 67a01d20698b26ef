"""Random installs, undos, faults and outside changes. `benchmarks/undo_soak.py` plays many more of the same."""

from collections import Counter

import pytest

from app.changes import fingerprints, work_folder
from tests.support.lived_in import run_sequence

pytestmark = pytest.mark.usefixtures("quick")
SEEDS = [*range(30), 225, 2173, 10848, 12528]  # the last four once left versions mixed, or a package without its link


def test_nothing_is_lost_or_mixed_and_undone_is_true(tmp_path):
    counts = sum((run_sequence(tmp_path, seed, singly=None if seed % 10 else 1) for seed in SEEDS), Counter())
    outside = {"pip_install", "pip_remove", "edit", "rename_python", "replace_python", "damage_point"}
    assert outside | {"cut off", "before the recovery", "during a job or recovery", "said Undone"} <= counts.keys()
    assert {"deleted: all our files", "emptied: files.json", "truncated: point.json"} <= counts.keys()


def test_the_model_notices_a_work_folder_that_is_deleted_unseen(tmp_path, monkeypatch):
    monkeypatch.setattr(work_folder, "_IN_TRANSIT", ())
    with pytest.raises(AssertionError, match="after the damage"):
        for seed in range(500):
            run_sequence(tmp_path, seed, length=2, singly=100)


def test_the_model_notices_an_undo_that_does_not_look(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "is_untouched", lambda path, mark: True)
    with pytest.raises(AssertionError, match=r"are lost|is torn"):
        for seed in range(500):
            run_sequence(tmp_path, seed)
