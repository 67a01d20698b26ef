"""Healthy needs evidence, and an error that matches no cause still has an owner. The logs are model-made."""

import random
import re
import textwrap

import pytest

from app.jobs.help_report import help_report
from tests.doctor.test_causes import CASES, NEWER, UNKNOWN
from tests.support.logs import (
    DONE,
    EXPECTED,
    ROOT,
    START,
    banner,
    diagnose,
    example,
    failed_job,
    flattened,
    job,
    report,
    trace,
)

GOOD_JOB = f"got prompt\n{DONE}\nPrompt executed in 7.50 seconds\n"
NODE, HOOK = "/custom_nodes/some-pack/nodes.py", "/custom_nodes/sageup_node/hooks.py:execute"
# A list of versions that do not fit is a fault with no sign of trouble in it, so only other logs are mangled.
TROUBLE = re.compile(
    r"(?i)(?<!comfy_kitchen )error|exception|traceback|file\"|fatal|failed|fellback|invalidvalue"
    r"|unavailable\.|nomodulenamed|pressanykey|diedwhile|nolongerused|aremissing|gavenan|gotanoom|0xc0000409|can'tload"
)
LOGS = [*map(example, EXPECTED), *(log for logs in (CASES | NEWER).values() for log in logs), *UNKNOWN]
FAILING = [log for log in LOGS if TROUBLE.search("".join(log.split())) and diagnose(log).verdict != "healthy"]


def mangled(text, chance):
    """The part of a log that was copied, and that part as it arrived."""
    first, last = sorted(chance.choice((0, len(text), chance.randrange(len(text)))) for _end in range(2))
    part = text[first:last] or text
    width = chance.randrange(40, 140)
    shapes = (
        lambda: part,
        lambda: flattened(part),
        lambda: textwrap.fill(flattened(part), width),
        lambda: "\n".join(textwrap.fill(line, width) for line in part.splitlines()),
        lambda: "\n".join(line[at : at + width] for line in part.splitlines() for at in range(0, len(line), width)),
    )
    return part, chance.choice(shapes)()


@pytest.mark.parametrize("seed", range(6))
def test_no_mangled_failure_is_healthy_unless_what_is_left_shows_success_and_no_trouble(seed):
    chance = random.Random(seed)
    assert len(FAILING) > 180
    for log in FAILING:
        part, arrived = mangled(log, chance)
        if diagnose(arrived).verdict == "healthy":
            last_start = re.split(r"main\.py --|Checkpoint files", part)[-1]
            assert re.search("Starting server|To see the GUI|(got prompt|100%).*Prompt executed", part, re.DOTALL), (
                arrived
            )
            assert not TROUBLE.search("".join(last_start.split())), arrived


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        (job(DONE), "healthy"),
        (banner() + "Starting server\nTo see the GUI go to: http://127.0.0.1:8188\nFETCH DATA [DONE]", "healthy"),
        (job(DONE) + "Stopped server\nPress any key to continue . . .", "healthy"),
        (failed_job("torch.OutOfMemoryError: Allocation on device", NODE) + GOOD_JOB, "healthy"),
        (failed_job("KeyError: 'x'", NODE) + GOOD_JOB * 2, "healthy"),
        (job(DONE, early=trace("KeyError: 'x'", NODE)), "healthy"),
        (
            job(DONE)
            + "Exception in callback _ProactorBasePipeTransport._call_connection_lost(None)\n"
            + trace(
                "ConnectionResetError: [WinError 10054] closed", "../asyncio/proactor_events.py:_call_connection_lost"
            ),
            "healthy",
        ),
        ("", "unknown"),
        (banner(), "unknown"),
        ("To see the GUI go\nto: http://127.0.0.1:8188 got prompt Failed", "unknown"),
        ("Prompt executed in 8.20 seconds", "unknown"),
        (job(DONE) + "got prompt\n 10%|█  | 2/20 [00:02<00:18]", "unknown"),
        (job(DONE) + "Something could not be opened", "unknown"),
        (job("[ERROR] the sampler is upset", DONE), "unknown"),
        (job(DONE, "RuntimeWarning: invalid value encountered in cast"), "unknown"),
        (job(DONE) + "main.c(5): error C2065: undeclared identifier", "unknown"),
        (trace("KeyError: 'x'", NODE) + "Starting server\nTo see the GUI go to: http://127.0.0.1:8188", "unknown"),
        (failed_job("KeyError: 'x'", NODE) + "got prompt\nPrompt executed in 0.00 seconds", "unknown"),
        (job(DONE) + "got prompt\ntorch.OutOfMemoryError: Allocation on device", "fault"),
    ],
    ids=lambda value: value if len(value) < 8 else "log",
)
def test_healthy_takes_a_success_after_the_last_trouble(log, verdict):
    diagnosis = diagnose(log)
    assert diagnosis.verdict == verdict
    assert bool(diagnosis.next_step or diagnosis.unknown) == (verdict != "healthy")


def test_an_expired_error_is_still_mentioned():
    (note,) = diagnose(failed_job("KeyError: 'lost'", NODE) + GOOD_JOB).notes
    assert "KeyError: 'lost'" in note


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ((HOOK, NODE, "torch/nn/modules/linear.py"), ("some-pack", "some-pack", False, False)),
        (
            (
                *(
                    f"/custom_nodes/sageup_node/sageup_node/{name}.py"
                    for name in ("comfy/patches", "events", "levers/attention")
                ),
                "sageup_runtime/attention/recovery.py",
                "/comfy/sd.py",
                "/custom_nodes/sageup_node/sageup_node/events.py",
                "torch/nn/functional.py",
            ),
            ("ComfyUI", None, False, False),
        ),
        ((HOOK, NODE, "transformers/modeling_utils.py"), ("transformers", "some-pack", False, False)),
        ((HOOK, "/comfy/sd.py", "../json/decoder.py", "/comfy/utils.py"), ("ComfyUI", None, False, False)),
        ((NODE, "sageattention/core.py:sageattn"), ("sageattention", "some-pack", True, False)),
        ((HOOK, "sageup_runtime/attention/serving.py", "torch/nn/functional.py"), ("SageUp", None, False, True)),
        ((HOOK, "sageup_kernels/api.py", "torch/nn/functional.py"), ("SageUp", None, False, True)),
    ],
)
def test_an_unknown_error_is_traced_to_its_owner_in_every_form(frames, expected):
    log = failed_job("ValueError: odd", *frames)
    stack = trace("", *frames).partition("\n")[2]
    crash = "\n".join(line.replace(", in ", " in ") for line in reversed(stack.splitlines()) if "File" in line)
    for form in (log, flattened(log), stack, *([] if expected[2] else [crash])):
        error = diagnose(form).unknown[0]
        assert (error.owner, error.node, error.involves_sage, error.involves_sageup) == expected, form
    assert diagnose(report("KSampler", "ValueError: odd", *frames)).unknown[0].owner == expected[0]


@pytest.mark.parametrize(
    ("line", "owner"),
    [
        (f"   0.1 seconds (IMPORT FAILED): {ROOT}\\ComfyUI\\custom_nodes\\some-pack", "some-pack"),
        ("huggingface_hub.errors.GatedRepoError: 401", "huggingface_hub"),
        ("RuntimeError: CUDA error: unknown error", "torch"),
        (f"#3 0x00007ffb12345678 run ({ROOT}\\Lib\\site-packages\\onnxruntime\\capi\\core.dll+0x12)", "onnxruntime"),
        ("ImportError: cannot import name 'cached_download' from 'huggingface_hub'", "huggingface_hub"),
        ("/src/triton/lib/Layout.cpp:12: Assertion `false' failed.", "triton"),
        ("RuntimeError: Triton Error [CUDA]: misaligned address", "triton"),
        ("Loader\nCan't import SageAttention: odd", "sageattention"),
        ("CUDA error: unknown error (at C:\\work\\nunchaku\\src\\gemm.cuh:12)", "nunchaku"),
        ("Test failed: Triton Error [HIP]: Code: 1", "triton"),
        ("VAEDecode\nGET was unable to find an engine to execute this computation", "torch"),
        ("ERROR: Failed building wheel for insightface", "insightface"),
        ("subprocess.CalledProcessError: odd", None),
    ],
)
def test_without_python_frames_the_line_itself_may_tell(line, owner):
    assert [each.owner for each in diagnose(line).unknown] == [owner]


@pytest.mark.parametrize(
    "log",
    [
        "KSampler\nbackend='inductor' raised:\nKeyError: 3",
        failed_job("torch._dynamo.exc.Unsupported: odd", NODE, "torch/_dynamo/symbolic_convert.py"),
        report("KSampler", "BackendCompilerFailed: backend='inductor' raised:\nKeyError: 3", "/execution.py:execute"),
        report("KSampler", "torch._inductor.exc.InductorError: KeyError: 3", "/execution.py:execute"),
    ],
    ids=["dialog", "log", "report", "report-with-type"],
)
def test_an_unknown_error_of_torch_compile_points_to_the_compile_node(log):
    error = diagnose(log).unknown[0]
    assert error.owner == "torch"
    assert "A compile node was running" in error.explanation


def test_a_function_that_opts_out_of_compiling_is_no_compile_node():
    log = failed_job("KeyError: 3", "torch/_dynamo/eval_frame.py:_fn", NODE)
    assert not diagnose(log).unknown[0].involves_compile


def test_comfyui_is_not_blamed_for_a_stack_that_was_cut_short():
    owners = {
        "ValueError: odd": "SomeLoader",
        "AttributeError: module 'diffusers' has no attribute 'x'": "diffusers",
    }
    for error, owner in owners.items():
        assert diagnose(report("SomeLoader", error, "/execution.py:execute")).unknown[0].owner == owner


def test_a_flattened_report_names_its_node_without_the_next_bullet():
    heading, stack = report("SomeLoader", "ValueError: odd", "/execution.py:execute").split("## Stack Trace")
    assert diagnose(f"{flattened(heading)}\n{stack}").unknown[0].node == "SomeLoader"


def test_each_node_that_failed_to_load_is_named():
    log = "".join(f"0.1 seconds (IMPORT FAILED): {ROOT}\\custom_nodes\\{name}\n" for name in ("one", "other"))
    assert [each.owner for each in diagnose(log).unknown] == ["other", "one"]


def test_the_headline_is_what_stopped_the_user():
    log = failed_job("KeyError: 'x'", NODE, early="xFormers can't load C++/CUDA extensions.")
    assert diagnose(log).headline == "There is an error in some-pack"


def test_a_known_fault_just_above_a_job_does_not_hide_that_jobs_error():
    diagnosis = diagnose("got prompt\ntorch.OutOfMemoryError: Allocation on device\ngot prompt\nKeyError: 'x'")
    assert [each.evidence for each in diagnosis.unknown] == ["KeyError: 'x'"]
    assert not diagnosis.leads_with_cause


def test_advice_fits_the_cards_maker():
    error = "RuntimeError: HIP error: invalid device function"
    (found,) = diagnose(failed_job(error, NODE, card="AMD Radeon RX 6600", torch="2.9.0+rocm6.4")).causes
    assert "AMD" in found.meaning
    assert "NVIDIA" not in found.advice


def test_the_report_hides_a_name_that_only_another_line_gives_away():
    log = 'File "C:\\Users\\Ann Kowalska\\ComfyUI\\nodes.py", line 3, in load\nKeyError: D:\\kowalska_models\\a'
    assert "owalska" not in help_report(diagnose(log))


@pytest.mark.parametrize("outer", [(), (HOOK,), ("/custom_nodes/a-profiler/hook.py:execute",)])
def test_a_cut_off_stack_makes_no_add_on_of_the_running_node(outer):
    (error,) = diagnose(report("KSampler", "ValueError: odd", *outer, "/execution.py:get_output_data")).unknown
    assert (error.owner, error.owner_kind, error.node, error.involves_sage) == ("KSampler", None, "KSampler", None)
    assert "Manager" not in error.explanation and "Neither Sage" not in error.explanation


def test_a_cut_off_stack_alone_has_no_owner():
    assert [each.owner for each in diagnose(trace("", "/execution.py:execute")).unknown] == [None]


CLEAN_START = f"{START}\n{banner()}Starting server\nTo see the GUI go to: http://127.0.0.1:8188\n"
NO_MEMORY = trace("torch.OutOfMemoryError: Allocation on device", NODE)
MAY_BE_OLD, IS_OLD = "may be from an earlier run", "seems to be from an earlier run"


def stamped(time, text):
    return "".join(f"[2026-03-01 {time}.123] {line}" for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("log", "counts", "note"),
    [
        (NO_MEMORY + CLEAN_START, True, MAY_BE_OLD),
        (f"got prompt\n{NO_MEMORY}Prompt executed in 3.10 seconds\n{banner()}", True, MAY_BE_OLD),
        (f"{NO_MEMORY}Press any key to continue . . .\n{CLEAN_START}", True, MAY_BE_OLD),
        (flattened(NO_MEMORY + CLEAN_START), True, None),
        (report("KSampler", "torch.OutOfMemoryError: odd") + f"## Additional Context\n{CLEAN_START}", True, MAY_BE_OLD),
        (stamped("10:05:00", NO_MEMORY) + stamped("10:00:00", CLEAN_START + GOOD_JOB), True, ""),
        (stamped("09:55:00", NO_MEMORY) + stamped("10:00:00", CLEAN_START), False, IS_OLD),
        (f"{NO_MEMORY}Stopped server\n{CLEAN_START}", False, IS_OLD),
        (NO_MEMORY + CLEAN_START + GOOD_JOB, False, IS_OLD),
        (NO_MEMORY + CLEAN_START * 2, False, IS_OLD),
        (f"{CLEAN_START}got prompt\n{NO_MEMORY}{CLEAN_START}", False, ""),
        (f"got prompt\n{NO_MEMORY}Prompt executed in 3.10 seconds\n{GOOD_JOB}{CLEAN_START}", False, ""),
        (f"Hello, is all well with this?\n{CLEAN_START}", False, ""),
    ],
    ids=lambda value: "log" if len(str(value)) > 40 else None,
)
def test_an_error_above_a_start_counts_unless_it_shows_to_be_old(log, counts, note):
    diagnosis = diagnose(log)
    assert [each.id for each in diagnosis.causes] == (["out-of-memory"] if counts else [])
    assert diagnosis.verdict == ("fault" if counts else "healthy")
    if note is not None:
        assert [note in each for each in diagnosis.notes] == ([True] if note else [])


def test_a_pasted_error_leads_over_a_complaint_of_the_start_but_not_over_the_runs_own_failure():
    pasted, complaint = trace("KeyError: 'x'", NODE), "xFormers can't load C++/CUDA extensions.\nStarting server"
    diagnosis = diagnose(pasted + CLEAN_START.replace("Starting server", complaint))
    assert (diagnosis.headline, diagnosis.unknown[0].line) == ("There is an error in some-pack", 5)
    diagnosis = diagnose(f"{pasted}{CLEAN_START}got prompt\n{NO_MEMORY}")
    assert diagnosis.leads_with_cause and [each.evidence for each in diagnosis.unknown] == ["KeyError: 'x'"]


def test_an_error_that_the_run_repeats_is_beyond_doubt():
    diagnosis = diagnose(f"{NO_MEMORY}{CLEAN_START}got prompt\n{NO_MEMORY}")
    assert ([each.id for each in diagnosis.causes], diagnosis.notes) == (["out-of-memory"], ())
