"""The built release, used under Wine as a user would."""

import hashlib
import json
import os
import re
import subprocess
import time
import zipfile
from pathlib import Path

import lief
import pytest

from app import __version__
from tests.support.publishers import serving_listings
from tests.support.shapes import machine_data
from tests.support.trees import snapshot

UNINSTALL_KEY = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Uninstall\SageUp"
FOLDER = "C:\\Comfy\\Cömfy 测试 (1)"


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def portable_zip(dist):
    with zipfile.ZipFile(dist / f"SageUp-Portable-{__version__}.zip") as archive:
        yield archive


def test_every_file_has_its_checksum_and_the_setup_is_small(dist):
    listed = dict(line.split()[::-1] for line in (dist / "SHA256SUMS.txt").read_text().splitlines())
    assert len(listed) == 3
    assert listed == {name: hashlib.sha256((dist / name).read_bytes()).hexdigest() for name in listed}
    assert (dist / f"SageUp-Setup-{__version__}.exe").stat().st_size <= 45_000_000


def test_nothing_ships_that_must_not(portable_zip):
    unwanted = re.compile(r"icuuc|mscms|ucrtbase|virtualkeyboard|opengl32sw|Qt6(Qml|Quick|Pdf|Network)|/torch/", re.I)
    assert [name for name in portable_zip.namelist() if unwanted.search(name)] == []
    notices = portable_zip.read("SageUp/THIRD-PARTY-NOTICES.txt").decode()
    assert all(name in notices for name in ("GNU LESSER GENERAL PUBLIC LICENSE", "httpx", "Python Software Foundation"))


@pytest.mark.parametrize(("name", "subsystem"), [("SageUp.exe", "WINDOWS_GUI"), ("sageup-cli.exe", "WINDOWS_CUI")])
def test_the_programs_have_icon_version_and_manifest(portable_zip, tmp_path, name, subsystem):
    program = lief.PE.parse(portable_zip.extract(f"SageUp/{name}", tmp_path))
    resources = program.resources_manager
    assert program.optional_header.subsystem.name == subsystem
    assert resources.has_icons
    assert resources.has_version
    assert all(word in resources.manifest for word in ("longPathAware", "PerMonitorV2", "asInvoker"))


def test_libraries_that_load_late_were_frozen_in(portable_zip, windows, tmp_path, monkeypatch):
    """Decoding a log and finding the default package index each import a library on first use."""
    portable_zip.extractall(tmp_path)
    sageup = tmp_path / "SageUp/sageup-cli.exe"
    log = (Path(__file__).parents[1] / "cases/logs/python-h-not-found.log").read_text("utf-8")
    (tmp_path / "gbk.log").write_bytes(f"系统找不到指定的文件。请按任意键继续\n{log}".encode("gbk", "replace"))
    assert "python-headers-missing" in windows.run(sageup, "doctor", f"Z:{tmp_path}/gbk.log", "--json")

    (tmp_path / "pc.json").write_text(json.dumps(machine_data()))
    for name in [name for name in os.environ if name.startswith("PIP_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    with serving_listings() as refusing_proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, refusing_proxy.address)
        assert "triton-windows" in windows.run(
            sageup, "plan", "--machine", f"Z:{tmp_path}/pc.json", "--online", "--json"
        )


def test_set_up_use_upgrade_and_uninstall(dist, windows, wine_rig):
    setup = dist / f"SageUp-Setup-{__version__}.exe"
    app = windows.user / "AppData/Local/Programs/SageUp"
    shortcut = windows.user / "AppData/Roaming/Microsoft/Windows/Start Menu/Programs/SageUp.lnk"
    log = windows.user / "AppData/Local/SageUp/logs/sageup.log"
    comfy = windows.prefix / "drive_c" / FOLDER[3:].replace("\\", "/")
    comfy.parent.mkdir()
    subprocess.run(["cp", "-a", wine_rig / "ComfyUI_windows_portable", comfy], check=True)
    before = snapshot(comfy)

    def press(*keys):
        windows.run(wine_rig / "python/python.exe", "-B", f"Z:{Path(__file__).with_name('press_keys.py')}", *keys)

    def jobs_ended():
        return log.read_text("utf-8").count("Ended: ") if log.exists() else 0

    windows.run(setup, "/S")
    assert shortcut.exists()
    assert __version__ in windows.run("reg", "query", UNINSTALL_KEY)

    # The window finds the ComfyUI, is given Triton's wheel as Explorer hands over a drop, and is told to go ahead.
    window = windows.start(app / "SageUp.exe", f"Z:{next(wine_rig.glob('wheels/triton_windows-*.whl'))}")
    wait_for(lambda: jobs_ended() == 2)
    press("tab", "enter")
    wait_for(lambda: jobs_ended() == 3)
    windows.run(setup, "/S", status=1)  # no upgrade under a running app
    press("close")
    assert window.wait(60) == 0
    assert "Traceback" not in log.read_text("utf-8")

    assert "install-bundle" in windows.run(app / "sageup-cli.exe", "--help")  # which imports every command
    command = (app / "sageup-cli.exe", "install", FOLDER, "--only", "kernels,node", "--yes", "--json")
    report = json.loads(windows.run(*command))["report"]
    assert report["torch"]
    assert report["failed_parts"] == []
    imports = "import triton, sageup_kernels; print(triton.__version__)"
    assert windows.run(comfy / "python_embeded/python.exe", "-B", "-s", "-c", imports).startswith("3.")

    (app / "_internal/from-an-older-version.dll").touch()
    windows.run(setup, "/S")
    assert not (app / "_internal/from-an-older-version.dll").exists()

    windows.run(app / "SageUp.exe", "undo", FOLDER, "--all", "--yes")
    assert snapshot(comfy) == before

    windows.run(app / "uninstall.exe", "/S")
    wait_for(lambda: not app.exists() and not shortcut.exists())
    time.sleep(1)
    windows.run("reg", "query", UNINSTALL_KEY, status=1)
    assert snapshot(comfy) == before
