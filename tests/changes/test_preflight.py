import contextlib
import zipfile
from dataclasses import replace
from importlib.resources import files

import lief
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.changes.preflight import Misfit, preflight
from app.comfy.layout import locate
from app.core.pe import NotPe, read_exports, read_imports
from tests.support.shapes import portable_shape
from tests.support.windows_wheels import windows_wheel

LAUNCHERS = files("installer") / "_scripts"


def lief_imports(path):
    image = lief.PE.parse(str(path))
    return {one.name.lower(): {entry.name for entry in one.entries if not entry.is_ordinal} for one in image.imports}


@pytest.mark.parametrize("name", ["t32.exe", "t64.exe", "t64-arm.exe"])
def test_imports_agree_with_lief(name):
    assert read_imports(LAUNCHERS / name) == lief_imports(LAUNCHERS / name) != {}


@given(st.integers(0, 110_000), st.dictionaries(st.integers(0, 700), st.integers(0, 255), max_size=20))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, length, damage):
    content = bytearray((LAUNCHERS / "t64.exe").read_bytes())
    for offset, value in damage.items():
        content[offset] = value
    path = tmp_path_factory.getbasetemp() / "damaged.dll"
    path.write_bytes(content[:length])
    for read in (read_imports, read_exports):
        with contextlib.suppress(NotPe):
            assert all(isinstance(name, str) for name in read(path))


@pytest.fixture(scope="module")
def staged(wine_rig, tmp_path_factory):
    """A portable with no torch, and a function that unpacks a real wheel's binaries as staging would."""
    layout = locate(portable_shape(tmp_path_factory.mktemp("portable")))
    scratch = tmp_path_factory.mktemp("staged")

    def stage(name, version):
        wheel, folder = windows_wheel(wine_rig, name, version), scratch / f"{name}-{version}"
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.namelist() if member.endswith((".dll", ".pyd"))]
            if not folder.exists():
                archive.extractall(folder, members)
        return {wheel.name: {layout.site_packages / member: folder / member for member in members}}

    return layout, stage


def test_exports_agree_with_lief_on_torch(staged):
    _layout, stage = staged
    (binaries,) = stage("torch", "2.10.0").values()
    library = next(path for path in binaries.values() if path.name == "torch_cpu.dll")
    exports = read_exports(library)
    image = lief.PE.parse(str(library))  # kept in a name: lief frees the entries with it
    assert exports == {entry.name for entry in image.get_export().entries}
    assert len(exports) > 8192 and max(map(len, exports)) > 512


@pytest.mark.parametrize(("torch", "vision"), [("2.9.1", "0.24.1"), ("2.10.0", "0.25.0")])
def test_a_matching_pair_passes(staged, torch, vision):
    layout, stage = staged
    assert preflight(layout, stage("torch", torch) | stage("torchvision", vision)) is None


def test_a_mismatched_pair_is_refused_with_its_cause(staged):
    layout, stage = staged
    with pytest.raises(Misfit, match=r"another version of PyTorch.*c10::MessageLogger") as refusal:
        preflight(layout, stage("torch", "2.10.0") | stage("torchvision", "0.24.1"))
    assert refusal.value.filename.startswith("torchvision-0.24.1")
    assert len(refusal.value.missing) == 2 and "_wrap_outputs" in refusal.value.missing[1]


def test_the_installed_torch_is_used_when_none_is_staged(staged):
    layout, stage = staged
    (binaries,) = stage("torch", "2.9.1").values()
    site = next(path for path in binaries.values() if path.name == "c10.dll").parents[2]
    with pytest.raises(Misfit, match="another version of PyTorch"):
        preflight(replace(layout, site_packages=site), stage("torchvision", "0.25.0"))


def test_a_wheel_for_another_python_is_refused(staged, tmp_path):
    _layout, stage = staged
    with pytest.raises(Misfit, match=r"built for Python 3\.\d+, and this is 3\.9"):
        preflight(locate(portable_shape(tmp_path, "39")), stage("torch", "2.9.1"))
