import importlib.util
import json
import os
import sys

import pytest

from app.cli.main import run
from app.core import cpu_torch
from app.core.errors import Cancelled, SageUpError
from app.core.events import Monitor, Progress
from app.jobs import practice
from app.jobs.inspect import load_machine
from tests.support.shapes import touch
from tests.support.trees import snapshot
from tests.support.wheels import make_wheel

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


@pytest.fixture
def no_torch_here(tmp_path, monkeypatch):
    """pip then finds only what a test puts into the folder that this returns."""
    monkeypatch.setattr(practice, "_own_torch_site", lambda: None)
    monkeypatch.setattr(cpu_torch, "pip_attempts", lambda: [["torch"]])
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    return tmp_path / "wheels"


@needs_torch
def test_the_command_installs_checks_on_the_cpu_and_undoes(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    root = practice.make_practice(tmp_path / "Übung 测试", Monitor()).root
    before = snapshot(root)
    assert run(["practice", str(root), "--yes", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    report = result["install"]["report"]
    pytorch, ours = report["backends"]
    assert pytorch["verdict"] == "passed"
    assert len(pytorch["checks"]) > 15
    assert 0 < max(check["error"] for check in pytorch["checks"]) < 0.01
    assert "installed and loads" in ours["detail"]
    assert (report["races"], report["comfy_starts"]) == ([], None)
    assert "not a real ComfyUI" in report["notes"][0]
    assert result["undone"]
    assert snapshot(root) == before


def test_torch_is_fetched_once_and_with_progress(no_torch_here, tmp_path):
    make_wheel(no_torch_here, "torch", files={"torch/__init__.py": b"", "torch/_dynamo.py": b""})
    assert "downloaded" in practice.describe_offer(tmp_path / "new")[-1]
    events = []
    root = practice.make_practice(tmp_path / "new", Monitor(events.append)).root
    assert "torch" in load_machine(root).packages
    assert any(isinstance(event, Progress) and event.done for event in events)
    before = snapshot(root)
    practice.make_practice(root, Monitor())
    assert snapshot(root) == before


def test_a_failed_download_leaves_nothing(no_torch_here, tmp_path):
    with pytest.raises(SageUpError, match="PyTorch could not be downloaded"):
        practice.make_practice(tmp_path / "new", Monitor())
    assert not (tmp_path / "new").exists()


def test_cancel_leaves_an_empty_folder_empty(tmp_path):
    monitor = Monitor()
    monitor.cancelled.set()
    with pytest.raises(Cancelled):
        practice.make_practice(tmp_path, monitor)
    assert snapshot(tmp_path) == {}


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [("venv/mine.txt", "", "already in use"), ("sageup-practice.json", '{"format": 2}', "newer SageUp")],
)
def test_a_folder_that_is_not_ours_to_fill_is_refused(tmp_path, capsys, name, text, says):
    touch(tmp_path, name, text=text)
    before = snapshot(tmp_path)
    assert run(["practice", str(tmp_path), "--yes"]) == 1
    assert says in capsys.readouterr().err
    assert snapshot(tmp_path) == before


def test_the_frozen_app_says_so_when_the_pc_has_no_python(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "_MEIPASS", str(tmp_path), raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SageUpError, match="needs Python"):
        practice.describe_offer(tmp_path / "new")


def test_linux_is_never_given_a_cuda_build():
    assert all(attempt[0].endswith("+cpu") for attempt in cpu_torch.pip_attempts("linux"))
