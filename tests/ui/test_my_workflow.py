"""The page, with a stand-in for the run itself. tests/node compares in a real ComfyUI."""

import json
import time

import pytest
from PySide6.QtCore import Qt

from app.jobs.compare import compare
from app.jobs.node import NodeSettings, read_settings
from app.ui.slider_view import PictureSlider
from tests.support.comparisons import ROUTED


@pytest.fixture
def user(open_app, pc):
    pc.comfyui_needing_no_download()
    user = open_app()
    user.click("Install Sage")
    user.click("My workflow")
    return user


def test_a_dropped_picture_is_compared_and_the_report_saved(user, pc, tmp_path, monkeypatch):
    user.click("Home")
    user.drop(pc.workflow_file())
    assert "1.51 times as fast with SageUp" in user.texts()
    assert "SageUp served 80 calls." in user.texts()

    (slider,) = user.sees(PictureSlider)
    place = slider.width() // 2 + 60, slider.height() // 2
    assert slider.grab().toImage().pixelColor(*place).getRgb()[:3] == (40, 140, 90)
    slider.setFocus()
    user.press(Qt.Key.Key_End)
    assert slider.grab().toImage().pixelColor(*place).getRgb()[:3] == (150, 90, 60)

    monkeypatch.setattr("app.ui.kit.dialogs.pick_new_file", lambda *asked: asked[-1](tmp_path / "report.html"))
    user.click("Save the report")
    assert "1.51 times as fast" in (tmp_path / "report.html").read_text("utf-8")


def test_paid_nodes_run_only_after_a_yes(user, pc):
    pc.paid_nodes = ["Kling"]
    user.click("Test my last workflow")
    assert "cost money: Kling" in user.reads()
    user.click("Cancel")
    assert "times as fast" not in user.reads()
    user.click("Test my last workflow")
    user.click("Run it anyway")
    assert "times as fast" in user.reads()


def test_a_picture_with_no_workflow_is_named(user, pc, monkeypatch):
    monkeypatch.setattr("app.ui.pages.workflow.compare", compare)
    user.drop(pc.workflow_file())
    assert "There is no workflow in Wan 480p.png." in user.reads()


def test_the_switch_the_quality_and_the_last_run(user):
    layout = user.session.overview.layout
    user.find("Use SageUp in ComfyUI").click()
    user.wait()
    user.choose("Quality", "exact")
    assert read_settings(layout) == NodeSettings(enabled=False, quality="exact")
    user.find("Leave the workflow's choice alone").click()
    user.wait()
    assert read_settings(layout) == NodeSettings(enabled=False, quality="exact", keep_workflow_choice=True)
    run = {"format": 1, "time": time.time(), "served": ROUTED, "notes": ["own-override"]}
    (layout.state_dir / "node-last-run.json").write_text(json.dumps(run))
    user.click("Refresh")
    assert "PyTorch served 80 calls. Nothing was faster" in user.reads()
    assert "A node in the workflow chooses the attention itself" in user.reads()
