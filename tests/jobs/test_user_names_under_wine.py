"""The real Triton and its C compiler, for Windows users whose names are not English."""

import json
import os
import shutil
import subprocess

import pytest

from app.core.children import Finished
from app.core.events import Monitor
from app.jobs.add import supply
from app.jobs.install import install, propose
from app.resolver import Wishes
from app.verify.probe import run_probe
from tests.changes.test_under_wine import BUILD
from tests.support.shapes import machine_data

AS_THE_USER = "import os, sys; os.environ['TEMP'] = os.environ['TMP'] = sys.argv[1]\n"


@pytest.mark.parametrize(("user", "triton_works"), [("José", True), ("Иван", False), ("张三", False)])
def test_triton_compiles_or_the_plan_names_the_cause(user, triton_works, wine_rig, tmp_path, monkeypatch):
    temp, root = tmp_path / user / "Temp", tmp_path / "portable"
    temp.mkdir(parents=True)
    subprocess.run(["cp", "-al", wine_rig / "ComfyUI_windows_portable", root], check=True)
    for folder in ("include", "libs"):
        shutil.copytree(wine_rig / "python" / folder, root / "python_embeded" / folder, dirs_exist_ok=True)
    python = [wine_rig / "bin/wine", root / "python_embeded/python.exe", "-s", "-B", "-c"]
    asking = [*python, "import locale; print(locale.getencoding())"]
    code_page = subprocess.check_output(asking, text=True, stdin=subprocess.DEVNULL).strip()
    monkeypatch.setattr("app.comfy.machine._code_page", lambda: code_page)
    monkeypatch.setenv("TEMP", str(temp))
    monkeypatch.setattr("tempfile.tempdir", str(temp))
    (tmp_path / "pc.json").write_text(json.dumps(machine_data()))

    proposal = propose(root, machine_file=tmp_path / "pc.json")
    assert (proposal.plan.triton is not None) == triton_works
    assert (f"Triton cannot compile in {temp}" in " ".join(proposal.plan.notes)) != triton_works
    if not triton_works:  # asked for all the same, it must fail as the plan said
        proposal = propose(root, Wishes(versions={"triton-windows": "3.8.0.post29"}), tmp_path / "pc.json")
    assert supply(proposal.plan, list(wine_rig.glob("wheels/triton_windows*")), Monitor())
    install(proposal, Monitor(), offline=True, prove=False)

    def compile_in_the_probes_place(command, *, cwd, env, **_options):
        building = [*python, AS_THE_USER + BUILD, f"Z:{temp}"]
        variables = os.environ | {"PYTHONUTF8": "1"} | env
        done = subprocess.run(
            building, cwd=cwd, env=variables, capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
        return Finished(done.returncode, (done.stdout + done.stderr).decode(errors="replace"))

    monkeypatch.setattr("app.verify.probe.run_child", compile_in_the_probes_place)
    output = run_probe(proposal.layout, "triton", Monitor()).finished.output
    assert ("answer 42" if triton_works else "tcc: error") in output
    shutil.rmtree(root)
