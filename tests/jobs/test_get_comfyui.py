import shutil
import subprocess
import sys

import py7zr
import pytest

from app.catalog.index import curated_rules
from app.catalog.publishers import Addresses
from app.changes import disk
from app.core.errors import SageUpError
from app.core.events import Monitor, Progress
from app.detect.cards import gpu_named
from app.jobs.get_comfyui import get_portable, offer_portable
from app.resolver.portable import portable_for
from tests.support.faults import before_each_operation
from tests.support.publishers import serving_listings
from tests.support.shapes import portable_shape
from tests.support.trees import snapshot

SEVEN_ZIP = shutil.which("7zz") or shutil.which("7z")
needs_seven_zip = pytest.mark.skipif(
    not SEVEN_ZIP or sys.platform == "win32", reason="needs 7-Zip on PATH, off Windows"
)


@pytest.mark.parametrize(
    ("card", "driver", "portable", "warns"),
    [
        ("RTX 4090", "591.44", "nvidia", False),
        ("RTX 3060", "560.94", "nvidia_cu126", False),
        ("RTX 3060", "472.12", "nvidia", True),
        ("RTX 5080", "573.24", "nvidia", True),
        ("GTX 1070", "581.15", "nvidia_cu126", False),
        ("AMD Radeon RX 9070", None, "amd", False),
        ("Intel Arc B580", None, "intel", False),
        (None, None, "nvidia", True),
    ],
)
def test_the_portable_for_a_card(card, driver, portable, warns):
    name, notes = portable_for(card and gpu_named(card), driver, curated_rules())
    assert (name, bool(notes)) == (portable, warns) and name in curated_rules().portables


def offer_of(server, folder, content):
    server.releases("Comfy-Org/ComfyUI", {one.filename: content for one in curated_rules().portables.values()})
    offer = offer_portable(folder, Monitor(), addresses=Addresses("", "", f"{server.address}/api"))
    assert offer.artifact.location.startswith(server.address)
    return offer


@needs_seven_zip
def test_a_bcj2_portable_is_fetched_and_unpacked(tmp_path):
    source = portable_shape(tmp_path / "ComfyUI_windows_portable")
    shutil.copy(sys.executable, source / "python_embeded/python.exe")
    archive = tmp_path / "portable.7z"
    subprocess.run([SEVEN_ZIP, "a", "-t7z", "-m0=lzma2", "-ms=on", "-mf=BCJ2", archive, source], check=True)
    with py7zr.SevenZipFile(archive) as opened:
        assert "BCJ2*" in opened.archiveinfo().method_names

    events, folder = [], tmp_path / "AI & 测试 100%"
    with serving_listings() as server:
        offer = offer_of(server, folder, archive.read_bytes())
        layout = get_portable(offer, Monitor(events.append))
    assert list(folder.iterdir()) == [layout.root] and snapshot(layout.root) == snapshot(source)
    assert Progress(f"Unpacking {offer.artifact.filename}", 100, 100) in events
    with pytest.raises(SageUpError, match="is there already"):
        get_portable(offer, Monitor(), offline=True)


@needs_seven_zip
def test_a_damaged_archive_leaves_nothing(tmp_path):
    with serving_listings() as server, pytest.raises(SageUpError, match="could not be unpacked"):
        get_portable(offer_of(server, tmp_path, b"7z, but not really"), Monitor())
    assert snapshot(tmp_path) == {}


def test_a_fresh_folder_outlasts_a_scanner_and_is_not_its_owners_alone(tmp_path, monkeypatch):
    waited = []
    monkeypatch.setattr("time.sleep", waited.append)

    def scanner(event, arguments):
        if event == "os.rename" and sum(waited) < 50:
            raise PermissionError

    (tmp_path / "plain").mkdir()
    with disk.scratch_folder(tmp_path) as scratch:
        assert scratch.stat().st_mode == (tmp_path / "plain").stat().st_mode
        (scratch / "unpacked").mkdir()
        with before_each_operation(scanner):
            disk.move(scratch / "unpacked", tmp_path / "ComfyUI", fresh=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ComfyUI", "plain"]
