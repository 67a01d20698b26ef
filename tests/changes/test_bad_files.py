import contextlib
import json
import stat
import struct
import tracemalloc
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from app.changes import archive
from app.changes.errors import BadFile
from app.changes.wheels import WheelFile
from app.cli.main import run
from app.core.errors import SageUpError
from tests.support.trees import snapshot
from tests.support.wheels import add_wheels, make_wheel


def assert_refused(root, wheel, message):
    before = snapshot(root.parent)
    with pytest.raises(SageUpError, match=message):
        add_wheels(root, wheel)
    assert snapshot(root.parent) == before


@pytest.mark.parametrize(
    "name",
    [
        *("../x", "a/../../x", "/x", "C:/x", "C:x", "a\\..\\x", "//host/x", "a/file:stream", "a//b", "a/x.", "a/x "),
        *("a/NUL", "con.txt", "a/COM1.py/b", "demo-1.0.data/other/x", "demo-1.0.data/data/^/x"),
    ],
)
def test_unsafe_names(name, root, tmp_path):
    assert_refused(root, make_wheel(tmp_path, files={name: ""}), "unsafe name")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tamper": lambda files: files.update({"demo/__init__.py": b"VERSION = '6.6'\n"})}, "wrong about"),
        ({"tamper": lambda files: files.update({"demo/unlisted.py": b""})}, "wrong about"),
        ({"tamper": lambda files: files.pop("demo/__init__.py")}, "wrong about"),
        ({"tamper": lambda files: files.pop("demo-1.0.dist-info/RECORD")}, "lacks"),
        ({"files": {"a.py": "", "A.py": ""}}, "both called"),
        ({"files": {"a": "", "a/b": ""}}, "both called"),
        ({"files": {"torch-9.dist-info/METADATA": ""}}, "exactly one"),
        ({"files": {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\n../x = a:b"}}, "unsafe name"),
        ({"files": {"demo-1.0.data/data/Lib": ""}}, "both called"),
        ({"files": {"demo-1.0.data/purelib/x": "", "x/y": ""}}, "both called"),
        ({"tag": "cp312-cp312-win_amd64"}, "not made for"),
        ({"tag": "cp313-cp313-manylinux_2_28_x86_64"}, "not made for"),
        ({"metadata": "Requires-Python: <3.12\n"}, "not made for"),
    ],
)
def test_wheels_that_lie_or_do_not_fit(options, message, root, tmp_path):
    assert_refused(root, make_wheel(tmp_path, **options), message)


def test_a_link(root, tmp_path):
    wheel, link = make_wheel(tmp_path), zipfile.ZipInfo("demo/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(wheel, "a") as file:
        file.writestr(link, "..")
    assert_refused(root, wheel, "link or a device")


def restate_sizes(wheel, size):
    content = bytearray(wheel.read_bytes())
    start = content.find(b"PK\x01\x02")
    while start > 0:
        struct.pack_into("<I", content, start + 24, size)
        start = content.find(b"PK\x01\x02", start + 1)
    wheel.write_bytes(content)
    return wheel


def test_a_size_past_the_limit(root, tmp_path):
    wheel = make_wheel(tmp_path, files={f"demo/{number}": "" for number in range(5)})
    assert_refused(root, restate_sizes(wheel, 2**32 - 2), "limit of 16 GB")


def test_a_member_larger_than_it_says_is_never_held_in_memory(tmp_path):
    bomb = archive.Archive(restate_sizes(make_wheel(tmp_path, files={"zeros": bytes(30 * 2**20)}), 10))
    tracemalloc.start()
    with pytest.raises(BadFile, match="damaged"):
        bomb.read_text("zeros")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2**20


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.integers(0, 10_000), st.binary(min_size=1, max_size=4))
def test_a_damaged_wheel_is_refused_or_read_rightly(tmp_path, place, noise):
    path = make_wheel(tmp_path)
    content = path.read_bytes()
    place %= len(content)
    path.write_bytes(content[:place] + noise + content[place + len(noise) :])
    with contextlib.suppress(BadFile):
        assert WheelFile(path).archive.read_text("demo/__init__.py") == "VERSION = '1.0'\n"


def test_the_commands(root, tmp_path, capsys):
    before, wheel = snapshot(root), str(make_wheel(tmp_path))
    assert run(["add", str(root), str(tmp_path / "absent.whl"), "--yes"]) == 1
    assert run(["add", str(root), wheel, "--yes"]) == 0
    capsys.readouterr()
    assert run(["history", str(root), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["points"][0]["changes"][0]["name"] == "demo"
    assert run(["undo", str(root), "--all", "--yes"]) == 0
    assert snapshot(root) == before
