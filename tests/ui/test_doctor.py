import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QLabel

from app.doctor.halving import CulpritKind
from app.jobs.node import save_settings
from sageup_protocol.node_status import OFF
from sageup_protocol.settings import NodeSettings
from tests.support.logs import EXAMPLES, diagnose, example, failed_job
from tests.support.scenes import found_cause
from tests.support.shapes import touch
from tests.support.trees import snapshot


def test_a_log_is_dropped_or_pasted_with_no_comfyui_chosen(open_app, pc):
    user = open_app()
    user.drop(EXAMPLES / "inductor-long-path.log")
    assert "Windows refuses long file names" in user.texts()
    assert "Harmless notices" in user.texts()
    user.click("Copy the command")
    assert "LongPathsEnabled" in QGuiApplication.clipboard().text()
    user.click("Copy a report for help")
    assert "`path-too-long`" in QGuiApplication.clipboard().text()
    user.click("Close")

    QGuiApplication.clipboard().setText(example("oom-with-sage-on.log"))
    user.press(Qt.Key.Key_V, Qt.KeyboardModifier.ControlModifier)
    assert "Sage is not the cause" in user.reads()
    QGuiApplication.clipboard().setText(failed_job("KeyError: 'x'", "/nodes.py"))
    user.click("Paste a log")
    assert "There is an error in ComfyUI" in user.texts()
    assert "Neither Sage nor SageUp was running" in user.reads()
    QGuiApplication.clipboard().setText("Requested to load Flux")
    user.click("Paste a log")
    assert "SageUp cannot tell whether all is well" in user.texts()
    (pc.home / "picture.log").write_bytes(b"\x89PNG")
    user.drop(pc.home / "picture.log")
    assert "This is not a log" in user.reads()


@pytest.mark.parametrize("name", ["sm80-kernel-fallback.log", "oom-with-sage-on.log"])
def test_a_leading_causes_advice_is_shown_once(open_app, pc, name):
    user = open_app()
    user.drop(EXAMPLES / name)
    assert user.reads().count(diagnose(example(name)).next_step) == 1


def test_a_command_that_is_selected_and_copied_holds_no_hidden_characters(open_app, pc):
    user = open_app()
    user.drop(EXAMPLES / "inductor-long-path.log")
    (label,) = (each for each in user.sees(QLabel) if each.text().startswith("reg add"))
    user.window.activateWindow()
    label.setFocus()
    user.wait(label.hasFocus, seconds=10)
    label.setSelection(8, label.text().index("Current") - 8)
    user.press(Qt.Key.Key_C, Qt.KeyboardModifier.ControlModifier)
    assert QGuiApplication.clipboard().text() == "HKLM\\SYSTEM\\"


def test_a_repair_is_shown_first_then_made_and_undone(open_app, pc):
    root = pc.comfyui()
    touch(root, "run_nvidia_gpu.bat", text="python main.py --use-flash-atention")
    before = snapshot(root)
    user = open_app()
    user.click("Doctor")
    user.click("Check my ComfyUI")
    user.click("Repair")
    assert "run_nvidia_gpu_repaired.bat" in user.reads()
    assert snapshot(root) == before
    user.click("Repair")
    assert "No problem was found in the files" in user.texts()
    assert (root / "run_nvidia_gpu_repaired.bat").read_text() == "python main.py"
    user.click("Undo")
    assert snapshot(root) == before

    user.drop(EXAMPLES / "paging-file.log")
    user.click("Repair")
    user.click("Repair")
    assert "Windows ran out of memory" in user.texts()


def test_after_an_update_home_says_so_and_leads_to_the_repair(open_app, pc):
    root = pc.comfyui_needing_no_download()
    user = open_app()
    user.click("Install Sage")
    user.click("Done")
    assert "Check and repair" not in user.texts()
    touch(root, "python_embeded/Lib/site-packages/torch/version.py", text="__version__ = '2.9.1+cpu'")
    user.session.refresh()
    user.wait()
    assert "An update has replaced PyTorch with one that cannot use any graphics card." in user.texts()
    user.click("Check and repair")
    user.wait()
    user.click("Repair")
    assert "Change PyTorch to version 2.9.1" in user.reads()


def test_what_a_log_leaves_in_doubt_is_said_even_while_sageup_is_off(open_app, pc):
    pc.comfyui_needing_no_download()
    user = open_app()
    user.click("Install Sage")
    save_settings(user.session.overview.layout, NodeSettings(enabled=False))
    user.click("Doctor")
    QGuiApplication.clipboard().setText("To see the GUI go to: http://127.0.0.1:8188\nSkipping one invalid entry")
    user.click("Paste a log")
    assert OFF.headline in user.texts()
    assert "This line may be a sign of trouble: Skipping one invalid entry" in user.reads()


def test_find_the_cause_says_how_long_it_takes_and_its_cure_leaves_a_flag_out(open_app, pc, monkeypatch):
    root = pc.comfyui()
    touch(root, "run_nvidia_gpu.bat", text="python main.py --fast fp16_accumulation --lowvram")
    touch(root, "ComfyUI/comfy/cli_args.py", text='"--fast" "--lowvram"')
    monkeypatch.setattr("app.ui.cause_view.find_cause", lambda *given: found_cause(root, CulpritKind.FLAG, "--fast"))
    user = open_app()
    user.click("Doctor")
    user.click("The result is black or noisy")
    assert "Likely: The --fast option" in user.reads()
    user.click("Find the cause")
    assert "a rough estimate" in user.reads()
    user.click("Find the cause")
    assert "The cause is probably --fast" in user.texts()
    user.click("Repair")
    assert (root / "run_nvidia_gpu_repaired.bat").read_text() == "python main.py --lowvram"
