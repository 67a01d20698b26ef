"""What follows from the change, the contrast, the card and the topic that a person names. All cases are model-made."""

import pytest

from tests.support.logs import diagnose

CHANGES = {
    "ComfyUI will not start since I installed a face pack": "added",
    "装完放大插件之后就启动不起来": "added",
    "Everything is slow after installing a tagger": "added",
    "It fails.\nI deleted the node and it is not solved.": "out-of-step",
    "After installing the portable build it will not start": "start",
    "After installing the pack, its nodes are missing": "node-hidden",
    "My pictures are noisy since I updated PyTorch": "base-updated",
    "It is slow after the new driver update": "base-updated",
    "Sampling is slower since v0.31\nI use an int8 model with comfy-kitchen": "slow-since-update",
    "升级内核以后速度只有一半": "slow-since-update",
    "Videos are slower than in version 0.30": "slow-since-update",
    "The swap node is missing an input": "stale-node",
    "It crashes with the latest version": "regression",
}
CONTRASTS = {
    "Every job crashes.\nIf I delete the folder of that pack, it works again.": "added",
    "I get noise from this sampler. It is fine with the standard KSampler.": "odd-node",
    "这个加载器出来是噪点，换成原生的加载器就正常": "odd-node",
    "The tiled sampler is slower than the plain KSampler": "odd-node",
    'It fails. If I remove the "TorchCompileModel" node it is fine.': "compiling",
    "It is slow each time that I change the prompt": "card-full",
    "It is fine at 512 and crashes at 1024": "memory",
    "It is slower with Sage than without": "sage",
    "The example workflow gives me noise": "example-spoilt",
}
SETUPS = {
    "A CUDA error on my GTX 1060": "old-card",
    "It will not start on my Radeon": "other-maker",
    "Sampling is slow on my Radeon": "other-maker",
    "A segfault right away on a fresh install": "driver",
    "My video is black\nI have torch 2.3.1 here": "old-attention",
    "Flux is slow on my 3050": "card-full",
    "Sampling is slow when I start it with --highvram": "offloading",
    "A Pony checkpoint gives me noise": "clip-skip",
    "The TTS voice is garbled": "newer-library",
    "TeaCache gives no acceleration": "nothing-skipped",
    "My LLM node is slow": "language-model",
    "I get OOM at the decode step": "decoding",
    "Flux is slow\nTotal VRAM 12282 MB, total RAM 16200 MB": "memory",
    "xformers not available, and it is required for this decoder": "node-says",
    "RuntimeError: NunchakuFluxDiTLoader is not available": "nunchaku",
    "Weights only load failed. WeightsUnpickler error: Unsupported operand 60": "model-damaged",
    "Expected all tensors to be on the same device, but found at least two devices, cuda:1 and cuda:0!": "two-cards",
    "Expected all tensors to be on the same device, but found at least two devices, cuda:1 and cpu!": "devices",
}
IN_PASSING = {
    "My pictures are noisy\nThe workflow has one LoRA and an fp8 model": "sampling",
    "My job is slow\nThe PC has an NVMe SSD": "no-sign",
    "Help\nI tried for hours\nmat1 and mat2 shapes cannot be multiplied (64x16 and 48x320)": "models-mismatch",
    "My job is slow\nOnce it also said mat1 and mat2 shapes cannot be multiplied": "no-sign",
    "My pictures are noisy\nI've updated my driver, with no change": "sampling",
    "No module named 'zeta'\nWhen I start up, your node says that": "requirements",
    "The job hangs\nI have downloaded all the models": "no-sign",
    "My picture is black\nI get the following output": "speed-ups",
}
CASES = CHANGES | CONTRASTS | SETUPS | IN_PASSING


@pytest.mark.parametrize(("words", "first"), CASES.items(), ids=CASES.values())
def test_the_first_suspect_follows_from_what_is_told(words, first):
    assert diagnose(words).suspects[0].id == first


@pytest.mark.parametrize(
    ("words", "symptom"),
    [
        ("A question about the speed", "slow"),
        ("一张图要八分钟", "slow"),
        ("Still on the first step, 20 minutes in", "slow"),
        ("The results have a problem", "black"),
        ("出图效果不对", "black"),
        ("All faces look like wax", "black"),
        ("The output folder has a problem", "crash"),
        ("The output node does not load", "crash"),
        ("请问这是怎么回事", "crash"),
    ],
    ids=range(9),
)
def test_where_no_symptom_is_named_the_topic_tells_it(words, symptom):
    assert diagnose(words).symptom == symptom


def test_a_package_without_its_own_files_is_damaged_and_not_just_old():
    def first_suspect(place):
        frame = 'Traceback (most recent call last):\n  File "C:\\ComfyUI\\main.py", line 9, in <module>\n'
        return diagnose(f"{frame}ImportError: cannot import name 'Image' from 'PIL' ({place})").suspects[0].id

    assert first_suspect("unknown location") == "package-damaged"
    assert first_suspect("C:\\python\\Lib\\site-packages\\PIL\\__init__.py") == "libraries"


def test_what_is_merely_usual_is_never_likely():
    found = diagnose("My pictures are odd, but only with my own checkpoint")
    assert (found.symptom, "likely" in [each.sureness for each in found.suspects]) == ("black", False)
