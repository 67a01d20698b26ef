import json
from dataclasses import replace

import pytest

from app.changes.errors import Holder
from app.cli.main import run
from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.plan import Part
from app.core.report import Check
from app.jobs.add import plan_add
from app.jobs.install import install, propose
from tests.support.scenes import MADE_UP_REPORT, Pc
from tests.support.shapes import add_packages, machine_data
from tests.support.trees import snapshot
from tests.support.wheels import make_wheel

SITE = "python_embeded/Lib/site-packages"


@pytest.fixture
def pc(tmp_path, monkeypatch):
    return Pc(tmp_path, monkeypatch)


def failing(*parts):
    return replace(MADE_UP_REPORT, failed_parts=frozenset(parts))


def with_three_parts(root, tmp_path):
    wheels = [make_wheel(tmp_path, name) for name in ("triton-windows", "sageattention", "sageup-kernels")]
    proposal = propose(root)
    return replace(proposal, plan=replace(proposal.plan, steps=plan_add(root, wheels).steps, stand_in=None))


def sageup(capsys, *arguments):
    status = run([*map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_what_fails_is_taken_out_until_the_rest_passes(pc, tmp_path):
    root = pc.comfyui()
    pc.reports = [failing(Part.SAGE), failing(Part.TRITON), MADE_UP_REPORT]
    installed = install(with_three_parts(root, tmp_path), Monitor())
    assert (installed.taken_out, installed.point.parts) == ({Part.SAGE, Part.TRITON}, {Part.KERNELS})
    assert installed.report == MADE_UP_REPORT
    assert [path.name for path in (root / SITE).iterdir() if "-" not in path.name] == ["sageup_kernels"]


def test_a_failed_torch_takes_along_all_that_was_chosen_for_it(pc, tmp_path):
    root = pc.comfyui()
    before, proposal = snapshot(root), with_three_parts(root, tmp_path)
    first, *rest = proposal.plan.steps
    pc.reports = [failing(Part.TORCH)]
    plan = replace(proposal.plan, steps=(replace(first, part=Part.TORCH), *rest))
    assert install(replace(proposal, plan=plan), Monitor()).point is None
    assert snapshot(root) == before


def test_a_part_that_was_there_before_is_reported_and_left_alone(pc):
    root = pc.comfyui_needing_no_download()
    pc.reports = [failing(Part.SAGE)]
    installed = install(propose(root), Monitor())
    assert not installed.taken_out
    assert "SageAttention" in installed.summary.detail


def test_a_plan_made_for_another_state_is_refused(pc):
    root = pc.comfyui_needing_no_download()
    proposal = propose(root)
    add_packages(root / SITE, xformers="0.0.33")
    before = snapshot(root)
    with pytest.raises(SageUpError, match="changed since"):
        install(proposal, Monitor())
    assert snapshot(root) == before


def test_the_command_installs_once_and_prints_before_and_after(pc, capsys):
    root = pc.comfyui_needing_no_download()
    assert run(["install", str(root), "--yes", "--offline"]) == 0
    assert "Wan 480p 20.0 ms 10.0 ms 2.0× as fast" in " ".join(capsys.readouterr().out.split())
    after = snapshot(root)
    status, again = sageup(capsys, "install", root, "--yes", "--offline")
    assert (status, again["point"], snapshot(root)) == (0, None, after)


def test_status_1_means_that_nothing_changed(pc, capsys):
    ready, uncached = pc.comfyui_needing_no_download(), pc.comfyui()
    before = snapshot(pc.home / "ComfyUI"), snapshot(uncached)
    assert sageup(capsys, "install", uncached, "--yes", "--offline", "--only", "triton,sage")[0] == 1
    assert sageup(capsys, "install", pc.home / "nowhere", "--yes")[0] == 1
    pc.reports = [failing(*Part)]
    status, result = sageup(capsys, "install", ready, "--yes", "--offline")
    assert (status, result["point"]) == (1, None)
    assert "kernels" in result["taken_out"]
    pc.gpus = []
    status, result = sageup(capsys, "install", uncached, "--yes", "--offline")
    assert status == 1
    assert "No NVIDIA graphics card" in result["error"]["what"]
    assert (snapshot(ready), snapshot(uncached)) == before


def test_a_folder_is_prepared_for_a_card_that_is_not_here(pc, tmp_path, capsys):
    root, pc.gpus, pc.reports = pc.comfyui_needing_no_download(), [], []
    (tmp_path / "pc.json").write_text(json.dumps(machine_data("2.9.1+cu130")))
    options = ("--yes", "--offline", "--machine", tmp_path / "pc.json", "--no-verify")
    status, result = sageup(capsys, "install", root, *options)
    assert (status, result["report"]) == (0, None)
    assert (root / SITE / "sageup_kernels").is_dir()


def test_a_running_comfyui_is_refused_or_waited_for(pc, capsys, monkeypatch):
    root, sightings = pc.comfyui_needing_no_download(), [(Holder(7, "python.exe"),)] * 2
    monkeypatch.setattr("app.changes.holders.find_holders", lambda *_: sightings.pop() if sightings else ())
    assert "--wait" in sageup(capsys, "install", root, "--yes", "--offline")[1]["error"]["advice"]
    assert sageup(capsys, "install", root, "--yes", "--offline", "--wait")[0] == 0


def test_verify_fails_when_comfyui_does_not_start(pc, capsys):
    root = pc.comfyui()
    pc.reports = [MADE_UP_REPORT, replace(MADE_UP_REPORT, comfy_starts=Check("ComfyUI", False))]
    assert [sageup(capsys, "verify", root)[0] for _ in range(2)] == [0, 1]
