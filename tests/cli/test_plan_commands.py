import json

import pytest

from app.cli.main import run
from tests.support.shapes import machine_data, portable_shape
from tests.support.trees import snapshot


@pytest.fixture
def sageup(capsys):
    def call(*arguments, status=0):
        assert run([str(argument) for argument in arguments]) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return call


@pytest.fixture
def machine_file(tmp_path):
    (tmp_path / "pc.json").write_text(json.dumps(machine_data()))
    return tmp_path / "pc.json"


def test_plan_for_a_machine_file(sageup, machine_file):
    plan = sageup("plan", "--machine", machine_file, "--json")
    assert (plan["outcome"], plan["triton"], plan["own_kernels"]) == ("install", "3.8.0.post29", True)
    assert all(step["reason"] and "size" in step for step in plan["steps"])
    text = sageup("plan", "--machine", machine_file, "--only", "triton", "--pin", "triton_windows==3.8.0.post28")
    assert "3.8.0.post28-cp313" in text and "sageattention-" not in text
    assert "--pin torch==2.14.1+cu130" in sageup("plan", "--machine", machine_file, "--choices")


def test_with_a_folder_the_file_gives_only_the_card(sageup, machine_file, tmp_path):
    root = portable_shape(tmp_path / "p", "312", torch="2.8.0+cu128")
    before = snapshot(root)
    (step,) = sageup("plan", root, "--machine", machine_file, "--only", "triton", "--json")["steps"]
    assert step["artifact"]["filename"] == "triton_windows-3.4.0.post21-cp312-cp312-win_amd64.whl"
    assert snapshot(root) == before


@pytest.mark.parametrize("arguments", [[], [".", "--only", "all"], [".", "--only", ""], [".", "--pin", "torch"]])
def test_wrong_usage(sageup, arguments):
    assert "Usage" in sageup("plan", *arguments, status=2)


@pytest.mark.parametrize("command", ["plan", "status"])
def test_a_folder_that_is_not_comfyui(sageup, tmp_path, command):
    assert "is not a ComfyUI folder" in sageup(command, tmp_path, status=1)


def test_status_tells_what_drifted_and_saves_the_machine(sageup, tmp_path, monkeypatch):
    from app.detect.cards import gpu_named

    monkeypatch.setattr("app.detect.gpus._from_nvml", lambda: ([gpu_named("RTX 4090")], "591.44"))
    packages = {"triton_windows": "3.6.0.post26", "sageattention": "2.2.0+cu130torch2.9.0.post3"}
    root = portable_shape(tmp_path / "p", torch="2.10.0+cu130", torchvision="0.25.0+cpu", **packages)
    status = sageup("status", root, "--json", "--save-machine", tmp_path / "pc.json")
    assert status["active"] == {"triton-windows": "3.6.0.post26"}
    assert [drift["name"] for drift in status["drift"]] == ["torchvision", "sageattention", "headers"]
    assert sageup("plan", root, "--json") == sageup("plan", "--machine", tmp_path / "pc.json", "--json")
    assert "could not be written" in sageup("status", root, "--save-machine", tmp_path / "pc.json", status=1)


def test_find(sageup, tmp_path, monkeypatch):
    for variable in ("SAGEUP_SEARCH_PATH", "HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert "No ComfyUI was found" in sageup("find")
    root = portable_shape(tmp_path / "AI/portable")
    assert [install["root"] for install in sageup("find", "--json")["installs"]] == [str(root)]
