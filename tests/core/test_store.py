import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core import pe, store
from app.core.i18n import _, message_of, say_again, set_language
from app.core.index_page import listed_files
from app.core.names import parse_metadata_name

FORMAT = store.Format(2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_opens_however_an_editor_saved_it(tmp_path, encoding):
    (tmp_path / "file.json").write_text('{"format": 2, "name": "测试"}', encoding)
    assert FORMAT.read(tmp_path / "file.json", lambda fields: fields["name"]) == "测试"


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"format": "2"}', '{"format": 0}', '{"format": 2}', pytest.param("[" * 100_000, id="deep")],
)
def test_a_damaged_file_is_named_so_and_may_be_replaced(tmp_path, text):
    (path := tmp_path / "file.json").write_text(text)
    with pytest.raises(store.Damaged):
        FORMAT.read(path, lambda fields: fields["name"])
    FORMAT.refuse_if_newer(path)
    FORMAT.write(path, {"name": "new"})
    assert FORMAT.read_or_none(path, dict) == {"format": 2, "name": "new"}
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_file_is_neither_read_nor_replaced(tmp_path):
    store.Format(3).write(path := tmp_path / "file.json", {})
    assert FORMAT.read_or_none(path, dict) is None
    with pytest.raises(store.NewerFormat):
        FORMAT.refuse_if_newer(path)


@given(st.text(max_size=20))
def test_a_stored_message_is_said_again_in_another_language(name):
    try:
        set_language("ja")
        message = json.loads(json.dumps(message_of(_("Remove {name}").format(name=name))))
    finally:
        set_language("en")
    assert say_again(message, "") == f"Remove {name}"


@pytest.mark.parametrize("message", [None, 3, {}, {"id": "{gone}", "fields": {}}, {"id": [], "fields": {}}])
def test_a_damaged_message_gives_the_stored_text(message):
    assert say_again(message, "as it was") == "as it was"


@given(
    st.from_regex(r"[a-z][a-z0-9_]{0,8}[a-z]", fullmatch=True).filter(lambda name: "__" not in name),
    st.from_regex(r"[0-9]{1,3}(\.[0-9]{1,2}){0,2}(\+cu130)?", fullmatch=True),
    st.sampled_from([".dist-info", ".egg-info", "-py3.11.egg-info", "-py3.11-win-amd64.egg"]),
)
def test_metadata_names(name, version, ending):
    assert parse_metadata_name(f"{name}-{version}{ending}")[:2] == (name.replace("_", "-"), version)
    assert parse_metadata_name(f"~{name}-{version}{ending}") is None


@given(st.lists(st.sampled_from(["<a href=", '"', "http://[", "http://x/a", "/b.whl", "#sha256=0", ">", "<![", "&"])))
def test_an_https_page_never_yields_an_http_link_or_a_short_hash(pieces):
    for file in listed_files("".join(pieces) + '<a href="c.whl">', "https://127.0.0.1/simple/"):
        assert file.url.startswith("https:") and file.sha256 is None


@given(st.binary(max_size=100))
def test_any_bytes_can_be_asked_for_a_version_and_a_platform(content):
    assert pe.platform_of(content) in (None, "win_amd64", "win_arm64", "win32")
    stamped = content.replace(b"\xbd", b"") + b"\xbd\x04\xef\xfe\x00\x00\x01\x00" + bytes([13, 0, 3, 0, 1, 0, 2, 0])
    assert pe.file_version(stamped) == (3, 13, 2, 1)
    assert pe.file_version(stamped[:-1]) is None
