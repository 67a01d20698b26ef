"""What has changed since the last good job, putting it back, and the launcher copies that add a flag."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from app.comfy.launchers import read_launcher
from app.comfy.layout import locate
from app.core.events import Monitor
from app.doctor.good_job import has_worked_as_it_is
from app.jobs.doctor import diagnose_folder
from app.jobs.help_report import help_report
from app.jobs.inspect import load_machine
from app.jobs.repair import propose_repair, repair
from app.jobs.undo import undo
from sageup_node.events import RunningJob
from sageup_node.records.good_job import GoodJobRecorder
from tests.doctor.test_commands import answer
from tests.doctor.test_folder import SITE, proposal_for, sound
from tests.support.comfyui import Install
from tests.support.logs import diagnose, example, failed_job, trace
from tests.support.servers import serve
from tests.support.shapes import touch
from tests.support.trees import snapshot
from tests.support.wheels import make_wheel, unpack_like_pip

NODE = "/custom_nodes/some-pack/nodes.py"


def end_job(install, **how):
    install.recorder.job_ended(RunningJob("id", {}, {}, install.root / ".sageup", list, **how))


@pytest.fixture
def worked(pc, monkeypatch):
    """An install in which the node has just seen a good job. `put` changes a package as pip would."""

    class Worked:
        root = sound(pc)

        def put(self, name, version, needs="", module=None):
            for old in (self.root / SITE).glob(f"{name}-*.dist-info"):
                shutil.rmtree(old)
            files = {f"{module or name}/__init__.py": version}
            wheel = make_wheel(pc.home / "wheels", name, version, files, metadata=needs and f"Requires-Dist: {needs}\n")
            unpack_like_pip(wheel, self.root / SITE)

        def put_back(self, log):
            return [(step.name, step.version) for step in proposal_for(self.root, log.encode()).plan.steps]

    install, code = Worked(), Worked.root / "ComfyUI"
    for package in (
        ("aardvark", "1.0"),
        ("pictures", "1.0", "", "pic"),
        ("models", "1.0", "words==1.0"),
        ("words", "1.0"),
    ):
        install.put(*package)
    touch(code, "custom_nodes/some-pack/__init__.py")
    touch(code, "pyproject.toml", "custom_nodes/some-pack/pyproject.toml", text='version = "1.0"')
    (install.root / ".sageup").mkdir()
    with monkeypatch.context() as inside_comfyui:
        inside_comfyui.setattr("sysconfig.get_path", lambda name: install.root / SITE)
        inside_comfyui.setattr("platform.python_version", lambda: "3.13.6")
        install.recorder = GoodJobRecorder(code, code / "custom_nodes")
        install.recorder._reader.join()
    end_job(install, ending="success")
    return install


def test_an_install_has_worked_as_it_is_until_something_changes(worked):
    assert has_worked_as_it_is(load_machine(worked.root))
    touch(worked.root / "ComfyUI", "custom_nodes/new-pack/__init__.py")
    assert not has_worked_as_it_is(load_machine(worked.root))


def test_a_folder_is_healthy_only_while_it_is_as_the_last_good_job_left_it(worked):
    assert diagnose_folder(worked.root, Monitor()).verdict == "healthy"
    worked.put("aardvark", "2.0")
    diagnosis = diagnose_folder(worked.root, Monitor())
    assert (diagnosis.verdict, [each.name for each in diagnosis.changes]) == ("unknown", ["aardvark"])
    assert propose_repair(diagnosis).plan.steps == ()
    (worked.root / ".sageup/node-good-job.json").write_text('{"format": 1, "packages": 3')
    assert diagnose_folder(worked.root, Monitor()).headline == "No problem was found in the files"


def test_every_kind_of_change_is_listed_and_the_one_in_the_frames_comes_first(worked, pc):
    record = worked.root / ".sageup/node-good-job.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"driver": "580.88"}))
    worked.put("aardvark", "2.0")
    worked.put("pictures", "2.0", module="pic")
    touch(worked.root / "ComfyUI", "pyproject.toml", "custom_nodes/some-pack/pyproject.toml", text='version = "1.1"')
    diagnosis = diagnose_folder(worked.root, Monitor(), log=failed_job("KeyError: 1", NODE, "pic/io.py").encode())
    assert [(each.name, each.before, each.now) for each in diagnosis.changes] == [
        ("pictures", "1.0", "2.0"),
        ("some-pack", "1.0", "1.1"),
        ("ComfyUI", "1.0", "1.1"),
        ("aardvark", "1.0", "2.0"),
        ("NVIDIA", "580.88", pc.driver),
    ]
    assert [step.name for step in propose_repair(diagnosis).plan.steps] == ["pictures"]
    assert "- `pictures: 1.0 → 2.0`" in help_report(diagnosis)


def test_packages_that_moved_together_go_back_together(worked):
    for package in (("aardvark", "2.0"), ("models", "2.0", "words==2.0"), ("words", "2.0")):
        worked.put(*package)
    for failing in ("models", "words"):
        assert sorted(worked.put_back(trace("KeyError: 1", f"{failing}/a.py"))) == [("models", "1.0"), ("words", "1.0")]


def test_torch_goes_back_as_a_set_and_with_consent(worked):
    touch(worked.root / SITE, "torch/version.py", text="__version__ = '2.10.0+cu130'")
    plan = proposal_for(worked.root, trace("KeyError: 1", "torch/__init__.py").encode()).plan
    assert (plan.torch_change.included, plan.torch_change.version) == (True, "2.9.1+cu130")


def test_nothing_goes_back_for_an_error_with_another_cause_or_against_comfyuis_wishes(worked):
    worked.put("words", "2.0")
    assert worked.put_back(failed_job("torch.OutOfMemoryError: Allocation on device", "words/a.py")) == []
    assert worked.put_back(failed_job("KeyError: 1", NODE)) == []
    touch(worked.root, "ComfyUI/pyproject.toml", text='version = "2.0"')
    touch(worked.root, "ComfyUI/requirements.txt", text="words>=2  # new")
    assert worked.put_back(failed_job("KeyError: 1", "words/a.py")) == []


def test_the_node_keeps_a_failed_jobs_error_until_a_job_succeeds(worked):
    frames = trace("", NODE).splitlines(keepends=True)[1:]
    end_job(worked, ending="error", error={"exception_type": "KeyError", "traceback": frames})
    assert diagnose_folder(worked.root, Monitor()).headline == "There is an error in some-pack"
    end_job(worked, ending="success")
    assert diagnose_folder(worked.root, Monitor()).verdict == "healthy"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_comfyuis_own_packages_and_an_old_bitsandbytes_show_in_the_folder(pc, encoding):
    root = sound(pc, comfy_kitchen="0.2.20", comfy_aimdo="0.4.12", bitsandbytes="0.45.0")
    (root / "ComfyUI/requirements.txt").write_text("comfy-kitchen==0.2.26\ncomfy-aimdo==0.4.11\n", encoding)
    kitchen, bitsandbytes = diagnose_folder(root, Monitor()).causes
    assert (kitchen.id, bitsandbytes.id) == ("comfy-package-outdated", "addon-triton-mismatch")
    assert "0.2.26" in kitchen.evidence


CURES = ("--disable-dynamic-vram", "--disable-pinned-memory", "--disable-comfy-compiler", "--disable-xformers")


@pytest.mark.parametrize(
    ("log", "flags", "settings"),
    [
        ("aimdo-fault-failed.log", {"--disable-dynamic-vram", "--use-ck-attention"}, {}),
        ("aimdo-hostbuf-looks-like-oom.log", {"--disable-pinned-memory", "--use-ck-attention"}, {}),
        ("comfy-compiler-cannot-record.log", {"--disable-comfy-compiler", "--use-ck-attention"}, {}),
        ("xformers-on-rtx50.log", {"--disable-xformers", "--use-ck-attention"}, {}),
        ("ck-attention-unavailable.log", set(), {}),
        ("compile-localized-cl.log", {"--use-ck-attention"}, {"PYTHONUTF8": "1"}),
        (
            "compile-static-launcher-overflow.log",
            {"--use-ck-attention"},
            {"TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0"},
        ),
    ],
)
def test_where_a_flag_cures_it_the_repair_is_a_launcher_copy(pc, log, flags, settings):
    root = sound(pc)
    touch(root, "ComfyUI/comfy/cli_args.py", text=repr((*CURES, "--use-ck-attention")))
    touch(root, "run_nvidia_gpu.bat", text="echo main.py\r\npython ComfyUI\\main.py --use-ck-attention\r\npause")
    before = snapshot(root)
    repair(proposal_for(root, example(log).encode()), Monitor(), offline=True)
    copy = read_launcher(root / "run_nvidia_gpu_repaired.bat")
    assert (copy.flags, copy.settings) == (flags, settings)
    assert "echo main.py\r" in copy.text
    assert proposal_for(root, example(log).encode()).plan.steps == () or "hostbuf" in log
    undo(root, Monitor())
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bat", 'set M=ComfyUI\\main.py\npython "%~dp0ComfyUI\\main.py"'),
        ("a.bat", "if exist a.txt (python main.py --cpu) else (python main.py --port 1)"),
        ("a.sh", "#!/bin/sh\nexec python 'main.py' --port 1\n"),
        ("a.ps1", "$words = @('main.py', '--cpu')\npython @words"),
        ("a.ps1", "Start-Process python -ArgumentList 'main.py --cpu'"),
    ],
)
def test_a_flag_and_a_variable_are_added_in_each_language(pc, name, text):
    root = sound(pc)
    touch(root, name, text=text)
    launcher = read_launcher(root / name)
    longer = launcher.extended(["--lowvram"], {"A": "1"}, locate(root))
    assert (longer.flags, longer.settings) == (launcher.flags | {"--lowvram"}, launcher.settings | {"A": "1"})


def test_an_old_torch_and_an_absent_add_on_are_repaired_by_the_resolver(pc):
    root = sound(pc, torch="2.6.0+cu126", triton_windows=None, sageattention=None)
    assert proposal_for(root, example("kitchen-needs-torch-27.log").encode()).plan.torch_change.included
    pc.gpus = [replace(pc.gpus[0], compute_capability=(8, 9))]
    shutil.rmtree(root)
    plan = proposal_for(sound(pc), example("sparse-sage-package-absent.log").encode()).plan
    assert [step.name for step in plan.steps] == ["spas-sage-attn"]


def test_a_real_start_that_pip_broke_is_explained_repaired_and_undone(comfy_rig, tmp_path, capsys, monkeypatch):
    install = Install(comfy_rig, tmp_path)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", install.environment["PYTHONPYCACHEPREFIX"])
    site, root = install.layout.site_packages, install.root
    (metadata,) = site.glob("torchsde-*.dist-info")
    version = metadata.name.removesuffix(".dist-info").partition("-")[2]
    sources = {path.relative_to(site).as_posix(): path.read_bytes() for path in (site / "torchsde").rglob("*.py")}
    good = make_wheel(tmp_path / "wheels", "torchsde", version, sources)
    bad = make_wheel(tmp_path / "wheels", "torchsde", "9.0", {"torchsde/__init__.py": "from numpy import gone"})
    install.add_node()
    try:
        install.start()
        install.generate(install.graph())
        install.wait(lambda: "Prompt executed" in install.log.read_text("utf-8"))
    finally:
        install.stop()
    assert diagnose(install.log.read_bytes()).verdict == "healthy"
    assert answer_after(capsys, "doctor", root)["verdict"] == "healthy"

    pip = [install.layout.python, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, bad, make_wheel(tmp_path / "wheels", "bystander")], check=True)
    found = answer_after(capsys, "doctor", root)
    assert (found["verdict"], found["causes"][0]["id"]) == ("fault", "package-changed")
    assert [(each["name"], each["before"]) for each in found["changes"]] == [("torchsde", version), ("bystander", None)]

    broken = snapshot(site / "torchsde"), sorted(os.listdir(site))  # noqa: PTH208
    with serve(
        {"/simple/torchsde/": f'<a href="/{good.name}">a</a>'.encode(), f"/{good.name}": good.read_bytes()}
    ) as index:
        monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
        assert answer_after(capsys, "repair", root, "--yes")["remaining"] == []
    try:
        install.start()
    finally:
        install.stop()
    answer_after(capsys, "undo", root, "--yes")
    assert (snapshot(site / "torchsde"), sorted(os.listdir(site))) == broken  # noqa: PTH208


def answer_after(capsys, *arguments):
    """The JSON of a command that must succeed, without what was printed before it."""
    capsys.readouterr()
    code, data = answer(capsys, *arguments)
    assert code == 0, data
    return data
