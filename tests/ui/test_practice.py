import pytest

from app.jobs.practice import default_folder, disclaimer
from tests.support.trees import snapshot


def test_with_no_comfyui_the_practice_folder_is_installed_into_and_restored(open_app, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("SAGEUP_SEARCH_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    user = open_app()
    user.click("Try a practice folder")
    assert not default_folder().exists()
    user.click("Make it")
    before = snapshot(default_folder())

    user = open_app()  # it is still the practice folder the next day
    user.click("Install Sage")
    assert {disclaimer(), "Speed was not measured", "PyTorch, on the processor"} <= set(user.texts())
    assert not {"Start ComfyUI", "ComfyUI still starts"} & set(user.texts())
    assert snapshot(default_folder()) != before
    user.click("Undo")
    assert snapshot(default_folder()) == before
    user.click("Speed")
    assert disclaimer() in user.texts()


def test_it_is_offered_on_a_pc_with_no_card(open_app, pc):
    pc.comfyui()
    pc.gpus = []
    assert "Try a practice folder" in open_app().texts()
