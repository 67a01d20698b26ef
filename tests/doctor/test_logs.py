"""The example logs, in the forms and sizes in which logs arrive."""

import gzip
import io
import random
import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.errors import SageUpError
from app.doctor.logs.lines import LONGEST_LINE, read_lines
from app.doctor.logs.runs import last_run
from app.doctor.signs import signs
from tests.support.logs import EXPECTED, FORMS, UNKNOWN_ERRORS, banner, causes_of, diagnose, example, flattened, job

INSTALLS = ("pip-from-other-python.log", "sage-source-build.log")
RUNS = [name for name in EXPECTED if name not in INSTALLS and re.search(r"main\.py --|Total VRAM", example(name))]
CHATTER = "loaded completely 9500.1 4897.0 True\n 50%|█████     | 10/20 [00:05<00:05,  2.00it/s]\n"


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_gives_its_causes_and_their_lines_in_every_form(name):
    text = example(name)
    diagnosis = diagnose(text)
    assert [each.id for each in diagnosis.causes] == EXPECTED[name]
    assert bool(diagnosis.unknown) == (name in UNKNOWN_ERRORS)
    is_faulty = any(not cause.startswith("harmless-") for cause in EXPECTED[name])
    assert diagnosis.verdict == ("fault" if is_faulty else "unknown" if diagnosis.unknown else "healthy")
    assert all(each.evidence[:100] in text.split("\n")[each.line - 1] for each in diagnosis.causes)
    forms = {form: causes_of(change(text)) for form, change in (FORMS | {"flat": flattened}).items()}
    assert {form: found for form, found in forms.items() if found != EXPECTED[name]} == {}


@pytest.mark.parametrize("last", RUNS)
def test_only_the_last_run_counts(last):
    earlier = random.Random(last).sample(RUNS, 12)
    found = {first: causes_of(example(first) + example(last)) for first in earlier}
    assert {first: causes for first, causes in found.items() if causes != EXPECTED[last]} == {}


def test_a_banner_that_a_node_prints_again_starts_no_run():
    again = "[Prompt Server] web root: x\nSM80 kernel is not available\nTotal VRAM 24564 MB, total RAM 65298 MB\n"
    assert causes_of(banner() + again) == ["sage-torch-abi-mismatch"]


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("cp866", "Не найден указанный модуль."),
        ("cp1251", "Не найден указанный модуль."),
        ("gbk", "找不到指定的模块。"),
        ("cp932", "指定されたモジュールが見つかりません。"),
        ("cp850", "No se puede encontrar el módulo especificado."),
        ("cp1252", "Le module spécifié est introuvable."),
        ("utf-32", "找不到指定的模块。"),
    ],
)
def test_a_windows_message_gives_its_cause_in_any_code_page(encoding, message):
    line = f"ImportError: DLL load failed while importing _fused: {message}"
    assert causes_of(job(line).encode(encoding)) == causes_of(job(line))
    if encoding not in ("cp1251", "cp850"):  # one such line among many English ones is too little to tell these by
        assert diagnose(job(line).encode(encoding)).causes[0].evidence == line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "gbk"])
def test_a_log_of_several_blocks_keeps_its_lines(encoding):
    lines = [f"step {number} 找不到指定的模块" for number in range(30_000)]
    blocks = list(read_lines(io.BytesIO("\r\n".join(lines).encode(encoding))))
    assert len(blocks) > 1
    assert [line for block in blocks for line in block] == list(enumerate(lines, 1))


def test_powershell_and_cmd_may_append_to_each_others_file():
    old, new = example("paging-file.log"), example("triton-key-import.log")
    for mixed in (old.encode("utf-16") + new.encode(), old.encode() + new.encode("utf-16")):
        assert causes_of(mixed) == ["triton-torch-mismatch"]


def zipped():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("comfyui.log", example("paging-file.log"))
    return packed.getvalue()


@pytest.mark.parametrize(
    "content",
    [random.Random(1).randbytes(5000), bytes(5000), zipped(), gzip.compress(b"log"), b'@\1\0\0\0\0\0\0{"a":1}'],
    ids=["noise", "zeros", "zip", "gzip", "safetensors"],
)
def test_a_binary_file_is_refused(content):
    with pytest.raises(SageUpError, match="not a log"):
        diagnose(content)


def test_an_error_deep_in_a_long_log_is_found_and_little_is_kept():
    text = example("vae-hits-sage-unasked.log")
    start, error = text.split("got prompt\n")
    long = (start + CHATTER * 20_000 + "got prompt\n" + error + CHATTER * 20_000).encode()
    (found,) = diagnose(long).causes
    assert (found.id, found.node, found.line) == ("sdpa-hijacked", "ComfyUI-IF_Trellis", 40_018)
    assert len(last_run(read_lines(io.BytesIO(long)), signs()).lines) < 40_000


def test_a_log_with_no_line_breaks_is_read_in_pieces():
    endless = b"=" * (LONGEST_LINE * 200 - 10) + b" torch.OutOfMemoryError"
    assert causes_of(endless) == ["out-of-memory"]


@given(st.binary(max_size=300))
def test_any_bytes_are_read_or_refused(content):
    try:
        assert diagnose(content).causes == ()
    except SageUpError as refusal:
        assert "not a log" in refusal.what


@given(st.lists(st.sampled_from([line for name in EXPECTED for line in example(name).splitlines()]), max_size=25))
def test_any_mix_of_lines_gives_each_cause_once_and_faults_first(lines):
    found = diagnose("\n".join(lines)).causes
    assert len({each.id for each in found}) == len(found)
    faults = [each.kind.is_fault for each in found]
    assert faults == sorted(faults, reverse=True)
