"""What surrounds a complaint must not change the answer to it. All cases are model-made."""

import pytest

from tests.support.logs import DONE, START, diagnose, job

COMPLAINTS = {
    "My upscaler is broken since the update": "regression",
    "The nodes are missing when I open the workflow": "node-absent",
    "My videos are blurry": "sampling",
    "Why does my mask come back shifted?": "out-of-step",
}
MODERN = job(DONE, early="Enabled pinned memory 9000.0")
SURROUNDINGS = {
    "links": "![Image](https://example.com/assets/1)\n[lora_fp8_sage.json](https://example.com/files/2/sage.json)",
    "setup": "### Environment\n- GPU: RTX 4090, driver 580.1\n- xformers 0.0.33, sageattention 2.2.0, triton 3.5",
    "versions": "I have torch 2.9.1 with xformers 0.0.33 and sageattention 2.2.0 here.",
    "flags": "I start it with --disable-xformers --disable-pinned-memory",
    "tried": "I tried SageAttention, and also xformers.",
    "tried-list": "What I have tried:\n- switching to xformers\n- the nvfp4 file",
    "warning": "D:/comfy/attention.py:3: UserWarning: Torch was not compiled with flash attention.",
    "start-file": "If you see this and ComfyUI did not start try updating your Nvidia Drivers",
    "log": f"### Logs\n```\nsetup plugin alembic.autogenerate.tables\n{MODERN}```",
}


@pytest.mark.parametrize("rest", SURROUNDINGS.values(), ids=SURROUNDINGS)
def test_the_first_suspect_stays(rest):
    assert {words: diagnose(f"{words}\n{rest}").suspects[0].id for words in COMPLAINTS} == COMPLAINTS


@pytest.mark.parametrize("words", ["# Masks one row too low\n", "Masks one row too low\n### Debug Logs\n```\n"])
def test_a_report_in_unknown_words_is_not_healthy(words):
    assert diagnose(f"{words}{START}\n{job(DONE)}").verdict == "unknown"


def test_the_code_under_a_warning_is_not_the_users_word():
    log = "My Qwen picture is black\nnodes.py:9: RuntimeWarning: invalid value encountered in cast\n"
    assert diagnose(log + "  img = to_picture(values.astype(np.uint8))").suspects[0].id == "sage"


@pytest.mark.parametrize(
    ("words", "is_suspected"),
    [("With --disable-dynamic-vram it works.", True), ("I already use --disable-dynamic-vram.", False)],
)
def test_an_option_is_advised_only_if_it_helped_or_is_untried(words, is_suspected):
    found = diagnose(f"My job is slow\n{words}\n{START}\n{job(DONE, early='DynamicVRAM support detected')}")
    assert ("dynamic-vram" in [each.id for each in found.suspects]) == is_suspected
