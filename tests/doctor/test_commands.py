"""`doctor` and `repair` as a user runs them, the report for help, and the compile test."""

import io
import json
import re
import subprocess
import sys

from app import BUNDLE_DIR
from app.cli.main import run
from app.core.children import Finished
from app.core.events import Monitor
from app.jobs.doctor import diagnose_folder, with_compile_test
from app.jobs.help_report import help_report
from app.verify.probe import Probed
from tests.support.logs import DONE, EXAMPLES, diagnose, example, failed_job, trace
from tests.support.shapes import touch
from tests.support.trees import snapshot


def answer(capsys, *arguments):
    code = run([*map(str, arguments), "--json"])
    return code, json.loads(capsys.readouterr().out)


def test_doctor_reads_a_file_or_standard_input(capsys, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(example("sm80-kernel-fallback.log").encode("utf-16")))
    )
    for subject in (EXAMPLES / "sm80-kernel-fallback.log", "-"):
        code, data = answer(capsys, "doctor", subject)
        assert (code, [cause["id"] for cause in data["causes"]]) == (0, ["sage-torch-abi-mismatch", "silent-fallback"])


def test_a_leading_causes_advice_is_the_next_step_and_is_printed_once(capsys):
    log = EXAMPLES / "sm80-kernel-fallback.log"
    _code, data = answer(capsys, "doctor", log)
    assert data["next_step"] == data["causes"][0]["advice"]
    run(["doctor", str(log)])
    assert " ".join(capsys.readouterr().out.split()).count(data["next_step"]) == 1


def test_what_is_no_log_is_refused(capsys, tmp_path):
    (tmp_path / "a.log").write_bytes(b"\x89PNG\r\n")
    for name, words in (("a.log", "not a log"), ("absent.log", "could not be read")):
        code, data = answer(capsys, "doctor", tmp_path / name)
        assert (code, words in data["error"]["what"]) == (1, True)


def test_repair_needs_consent_and_can_be_undone(pc, capsys, monkeypatch):
    root = pc.comfyui()
    touch(root, "run_nvidia_gpu.bat", text="python main.py --use-flash-attention")
    before = snapshot(root)
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    assert answer(capsys, "repair", root)[0] == 1
    assert snapshot(root) == before
    code, data = answer(capsys, "repair", root, "--yes")
    assert (code, data["remaining"], data["point"]["id"]) == (0, [], 1)
    assert answer(capsys, "repair", root, "--yes")[1]["point"] is None
    assert answer(capsys, "repair", root, "--yes", "--log", EXAMPLES / "paging-file.log")[0] == 1
    assert answer(capsys, "undo", root, "--yes")[0] == 0
    assert snapshot(root) == before


def test_the_report_has_versions_and_findings_and_nothing_private():
    secrets = "C:\\Users\\Ann Lee\\x ghp_0123456789abcdef https://h.example/?token=s3cr3t ann@example.com"
    report = help_report(diagnose(failed_job(f"OSError: [WinError 206] {secrets}", "torch/_ops.py")))
    assert all(part in report for part in ("2.8.0+cu128", "NVIDIA GeForce RTX 4090", "`path-too-long`", "WinError 206"))
    assert not any(part in report for part in ("Ann", "Lee", "ghp_", "s3cr3t", "ann@"))


def test_what_a_log_says_is_no_markup_in_the_report():
    expired = failed_job("KeyError: <img> @all", "/nodes.py", card="NVIDIA GeForce RTX 4090 |<b>")
    failed = trace("KeyError: ``` <i>", "/custom_nodes/__pack__<u>/nodes.py")
    report = help_report(diagnose(f"{expired}got prompt\n{DONE}\nPrompt executed in 9 seconds\ngot prompt\n{failed}"))
    assert all(part in report for part in ("<img> @all", "\\|<b>", "__pack__<u>", "<i>"))
    outside_code = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", report)
    assert not re.search("[<@_]", outside_code.partition("\n")[2])


def test_a_failed_compile_test_is_explained_and_reported(pc, monkeypatch):
    checks = ({"type": "check", "name": name, "passed": name == "compile"} for name in ("compile", "fp8"))
    records = ({"type": "machine", "fingerprint": {"gpu": "RTX 3080"}}, *checks, {"type": "done"})
    probed = Probed(records, Finished(0, example("fp8-compile-on-ampere.log")))
    monkeypatch.setattr("app.verify.probe.run_probe", lambda *arguments: probed)
    diagnosis = with_compile_test(diagnose_folder(pc.comfyui(), Monitor()), Monitor())
    assert [each.id for each in diagnosis.causes] == ["fp8-unsupported"]
    assert "- compile: passed" in help_report(diagnosis)
    assert "- fp8: failed" in help_report(diagnosis)


def test_the_probe_reports_a_compiler_that_really_fails(comfy_rig, tmp_path):
    script = "from sageup_runtime.probes.compiling import probe_compile; print(next(probe_compile('cpu')))"
    env = {"PYTHONPATH": str(BUNDLE_DIR), "PYTHONDONTWRITEBYTECODE": "1", "CXX": str(tmp_path / "absent")}
    command = [comfy_rig / "ComfyUI/venv/bin/python", "-c", script]
    finished = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=True)
    assert b"'passed': False" in finished.stdout
    assert [each.id for each in diagnose(finished.stderr).causes] == ["msvc-missing"]
