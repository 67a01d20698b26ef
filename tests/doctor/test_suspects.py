"""Errors of no known cause, and what people write in place of a log. All cases are model-made."""

import re
import tomllib

import polib
import pytest

from app.core.resources import resource_path
from app.doctor.clues import Clues
from app.doctor.fitting import _NEWER_FLAGS, _SENTENCE_END, fitted
from app.doctor.symptoms import Symptom
from app.jobs.doctor import with_symptom
from tests.support.logs import DONE, FORMS, START, banner, diagnose, failed_job, flattened, job, report, trace
from tools import translations

PACK, CORE = "/custom_nodes/some-pack/nodes.py", "/comfy/ldm/wan/model.py"
SHAPES = "RuntimeError: mat1 and mat2 shapes cannot be multiplied"
SIZES = "RuntimeError: The size of tensor a ({}) must match the size of tensor b ({}) at non-singleton dimension {}"
CHANNELS = "RuntimeError: Given groups=1, expected input[1, {1}, 64, 64] to have {0} channels, but got {1} channels"
XFORMERS = "xFormers can't load C++/CUDA extensions."
ERRORS = [
    ("wrong-text-encoder", f"{SHAPES} (77x768 and 4096x1536)", "comfy_kitchen/tensor/base.py"),
    ("models-mismatch", f"{SHAPES} (77x2048 and 768x320)", CORE),
    ("no-mmproj", f"{SHAPES} (900x1280 and 3840x1280)", CORE),
    ("wrong-vae", CHANNELS.format(16, 48), PACK),
    ("wrong-vae", SIZES.format(16, 4, 1), CORE),
    ("transparency", CHANNELS.format(3, 4), PACK),
    ("picture-size", SIZES.format(61, 60, 3), PACK),
    ("model-unknown", "KeyError: 'blocks.3.attn.q.weight'", PACK),
    ("old-pickle", "_pickle.UnpicklingError: Weights only load failed.", PACK),
    ("file-absent", "Exception: ClipVision model not found.", PACK),
    ("empty-input", "AttributeError: 'NoneType' object has no attribute 'patcher'", PACK),
    ("nothing-detected", "RuntimeError: stack expects a non-empty TensorList", PACK),
    ("input-file", "PIL.UnidentifiedImageError: cannot identify image file 'a.png'", "/nodes.py"),
    ("stale-node", "ValueError: could not convert string to float: 'euler'", PACK),
    ("precision", "RuntimeError: 'addmm_cuda' not implemented for 'Float8_e4m3fn'", CORE),
    ("devices", "RuntimeError: Expected all tensors to be on the same device", CORE),
    ("pinned-memory", "RuntimeError: CUDA error: invalid argument", "/comfy/model_management.py:pin_memory"),
    ("own-kernels", "RuntimeError: CUDA error: an illegal memory access was encountered", CORE),
    ("disk", "OSError: [Errno 28] No space left on device", "/nodes.py"),
    ("pack", "AttributeError: module 'comfy.ldm' has no attribute 'newer'", f"{PACK}:attention_sage"),
    ("libraries", "ImportError: cannot import name 'Cache' from 'transformers'", PACK),
    ("libraries", "AssertionError: diffusers>=0.30 is needed", PACK),
    ("newer-library", "AttributeError: 'SomeForCausalLM' object has no attribute '_old'", PACK),
    ("twin-packages", "AttributeError: module 'cv2' has no attribute 'ximgproc'", PACK),
    ("nunchaku", "ModuleNotFoundError: No module named 'nunchaku'", PACK),
    ("nunchaku-model", 'ValueError: Please use "fp4" quantization for this card.', PACK),
    ("dll", "ImportError: DLL load failed while importing _quad", "scipy/__init__.py"),
    ("unbuilt", "ModuleNotFoundError: No module named 'insightface'", PACK),
    ("patching", SIZES.format(2000, 300000, 2), CORE),
    ("previews", f"{SHAPES} (9000x1 and 128x3)", "/latent_preview.py"),
    ("other-maker", "RuntimeError: HIP error: unspecified failure", CORE),
    ("same-name", "ModuleNotFoundError: No module named 'utils.a'; 'utils' is not a package", PACK),
    ("new-python", "ModuleNotFoundError: No module named 'audioop'", PACK),
    ("libraries", "ImportError: cannot import name 'A' from 'timm' (D:/lib/timm/__init__.py)", PACK),
    ("libraries", "TypeError: Descriptors cannot be created directly.", PACK),
    ("no-text-encoder", "RuntimeError: ERROR: clip input is invalid: None", "/nodes.py"),
    ("other-task", CHANNELS.format(16, 36), PACK),
    ("console", "OSError: [Errno 22] Invalid argument", "/app/logger.py:flush"),
    ("file-name", "OSError: [WinError 123] The name is incorrect", "/nodes.py"),
    ("account", "Exception: Unauthorized: Please login first.", "/comfy_api_nodes/client.py"),
    ("decoding", "RuntimeError: input tensor must fit into 32-bit index math", CORE),
    ("compiling", "PermissionError: [WinError 5] Denied: 'torchinductor_a/b' -> 'c'", "torch/_inductor/codecache.py"),
    ("ffmpeg", "BrokenPipeError: [Errno 32] Broken pipe", f"{PACK}:combine_video"),
    ("git", "ImportError: Failed to initialize: Bad git executable.", PACK),
    ("settings-file", "json.decoder.JSONDecodeError: Expecting value: line 1 column 1", "/app/app_settings.py"),
    ("wrong-vision", "RuntimeError: size mismatch for proj_in.weight: copying a param", PACK),
    ("other-loader", "TypeError: 'ModelPatcher' object is not subscriptable", PACK),
    ("nothing-detected", "Exception: Failed to extract audio with ffmpeg", PACK),
    ("picture-size", "Exception: ffmpeg says: width not divisible by 2", PACK),
    ("driver", "RuntimeError: CUDA error: the launch timed out and was terminated", CORE),
    ("half-updated", "AttributeError: function 'set_room' not found", "comfy_aimdo/control.py"),
    ("pack", "KeyError: 'text_encoders'", "/custom_nodes/some-pack/t5.py:INPUT_TYPES"),
    ("not-a-checkpoint", "RuntimeError: Could not detect model type of: D:/models/checkpoints/a.sft", "/comfy/sd.py"),
    ("bad-input", "TypeError: Cannot handle this data type: (1, 1, 640, 3), |u1", "/nodes.py:save_images"),
    ("bad-input", "AttributeError: 'list' object has no attribute 'movedim'", PACK),
    ("model-incomplete", "TypeError: expected str, bytes or os.PathLike object, not NoneType", "transformers/a.py"),
    ("other-family", "AttributeError: 'Flux' object has no attribute 'input_blocks'", PACK),
    ("mixed-precision", "RuntimeError: got query.dtype: struct c10::Half key.dtype: float", "xformers/ops.py"),
    ("other-program", "ConnectionError: Failed to connect to Ollama.", PACK),
    ("too-big", "RuntimeError: There is not enough GPU video memory available!", CORE),
    ("pack-incomplete", "ModuleNotFoundError: No module named 'custom_nodes.some_pack'", PACK),
    ("pack-incomplete", "FileNotFoundError: No such file: 'D:/custom_nodes/a/b.txt'", "/custom_nodes/a/c.py:<module>"),
    ("model-unknown", "Exception: Failed to load Some model", PACK),
    ("newer-library", "AttributeError: 'BertModel' object has no attribute 'get_head_mask'", PACK),
    ("unbuilt", "RuntimeError: llama_cpp is not available.", PACK),
    ("nothing-detected", "IndexError: list index out of range", "/execution.py:slice_dict"),
    ("picture-size", "ArgumentError: [Errno 22] Invalid argument: 'avcodec_open2(libx264)'", "/comfy_api/video.py"),
    ("shortcuts", SIZES.format(9000, 2250, 1), "/custom_nodes/a-teacache/nodes.py"),
    ("wrong-text-encoder", "TypeError: Flux.forward() missing 1 required positional argument: 'y'", CORE),
]
WORDS = [
    ("KSampler\nmat1 and mat2 shapes cannot be multiplied (77x2048 and 768x320)", "crash", "models-mismatch"),
    ("The size of tensor a (31) must match the size of tensor b (30)", "crash", "picture-size"),
    ("WanVideoSampler\nlocal variable 'shape' referenced before assignment", "crash", "pack"),
    ("SomeAudioLoader\nMetadata is required", "crash", "model-unknown"),
    ("It says reconnecting as soon as I press Run", "crash", "memory"),
    ("Comfy won't start any more, it just says pause", "crash", "start"),
    ("The menu is gone and the canvas doesn't load", "crash", "page"),
    ("It crashes since I got an RTX 5070", "crash", "new-card"),
    ("My RTX 5080 crashes it, although CUDA 12.8 is installed", "crash", "new-card"),
    ("The nodes are missing when I open the workflow", "crash", "node-absent"),
    ("ComfyUI does not see my checkpoints", "crash", "not-listed"),
    ("LoadWanVideoSomething\nThis mode is not supported with two LoRAs, error", "crash", "node-says"),
    ("I get OOM with block swap at 10", "crash", "block-swap"),
    ("I run out of memory on the second video", "crash", "too-big"),
    ("My RAM fills up until it crashes", "crash", "kept-in-memory"),
    ("ERROR: This action is not allowed with this security level", "crash", "manager-security"),
    ("error: No Python at 'C:\\uv\\python.exe'", "crash", "environment"),
    ("No error at all, but with Sage every picture is black", "black", "sage"),
    ("Black output on my RTX 2070. I never used SageAttention", "black", "half-precision"),
    ("The preview looks fine and the saved video is all black", "black", "vae"),
    ("Flux gives only noise on my Radeon", "black", "plain-attention"),
    ("The latent stays noisy, whatever CFG I choose", "black", "sampling"),
    ("The end of each video flickers", "black", "tiles"),
    ("生成的图片全黑", "black", "speed-ups"),
    ("The upscaler fails to do its job: all I get is noise", "black", "sampling"),
    ("KSampler\nlist index out of range", "crash", "out-of-step"),
    ("VAELoader\nshape '[8, 8]' is invalid for input of size 5", "crash", "model-damaged"),
    ("The pictures that I get are not as expected", "black", "sampling"),
    ("ComfyUI will not start: No module named 'comfy.newer'", "crash", "half-updated"),
    ("Node 'Some Upscaler' not found.", "crash", "node-absent"),
    ("There is an error at the sampler", "crash", "out-of-step"),
    ("My whole PC freezes on the third video", "slow", "kept-in-memory"),
    ("Why does my mask come back shifted?", "crash", "out-of-step"),
    ("It fails since I put in Triton", "crash", "triton"),
    ("ComfyUI is not using my GPU, it says 2.8.0+cpu", "slow", "cpu-torch"),
    ("DWPose is very slow", "slow", "onnx"),
    ("It is slow on battery", "slow", "held-back"),
    ("WanVideoSampler\n'some_key'", "crash", "other-task"),
    ("The DisTorch loader stopped working", "crash", "dynamic-vram"),
    ("Sage gives me no speedup at all", "slow", "little-attention"),
    ("It is stuck, and the last line is of the comfy model compiler", "slow", "comfy-compiler"),
    ("My monitor goes black and the fans go to full speed, then it crashes", "crash", "power"),
    ("Since the update I run out of memory", "crash", "used-to-fit"),
    ("The sampler preview does not show any more", "crash", "previews"),
    ("The Manager button is missing", "crash", "no-manager"),
    ("GGUF is slow with two LoRAs", "slow", "gguf"),
    ("It hangs for minutes in VAE Decode", "slow", "decoding"),
    ("The low noise step takes 4 times longer, and VRAM is maxed out", "slow", "card-full"),
    ("Since the last update everything is slower", "slow", "slow-since-update"),
    ("It worked until last week. Now: 'NoneType' object has no attribute 'to'", "crash", "regression"),
    ("A step went from 2 s/it to 40 s/it", "slow", "no-sign"),
    ("It is stuck, and the black window says pause", "crash", "memory"),
    ("The PC freezes and then the whole machine reboots", "slow", "power"),
    ("My video is blurry with the GGUF model on my Radeon", "black", "sampling"),
    ("Comfy Desktop does not start, its window closes at once", "crash", "desktop"),
    ("The server runs, but I cannot open the page", "crash", "page"),
    ("With Nodes 2.0 my sliders are gone", "crash", "new-look"),
    ("ComfyUI fails to update and stays on version 0.9", "crash", "not-updated"),
    ("The Manager is unable to install this pack", "crash", "not-installed"),
    ("It hangs at fetching the ComfyRegistry", "slow", "manager-offline"),
    ("VRAM is not freed after a job", "crash", "kept-on-card"),
    ("One LoRA makes it fail", "crash", "models-mismatch"),
    ("The pack fails with newer versions of kornia", "crash", "newer-library"),
    ("The Florence node does not work for me", "crash", "newer-library"),
    ("Since the update the canvas lags", "slow", "page"),
    ("Masks come back shifted by one row", "crash", "out-of-step"),
    ("The LoRA has no effect at all", "black", "lora-unread"),
    ("The node is missing even though I installed its pack", "crash", "node-hidden"),
    ("Import failed since the last update", "crash", "regression"),
    ("run_cpu.bat works, the other start file fails", "crash", "new-card"),
    ("The audio is distorted with the int8 model", "black", "sampling"),
    ("The job is slow on my 6 GB VRAM card", "slow", "card-full"),
    ("ComfyUI cannot be opened, it is stuck", "slow", "start"),
    ("Python process exited with code 1", "crash", "environment"),
    ("The video that I made came back in black", "black", "speed-ups"),
    ("The generated videos look like jelly", "black", "sampling"),
    ("The installation gets stuck. I have the newest drivers", "slow", "installer"),
    ("Value not in list: type: 'newer' not in (list of length 20)", "crash", "choice-absent"),
    ("WanVideo says size of tensor a (45) must match. Other files run out of memory", "crash", "picture-size"),
    ("CUDA error: misaligned address\nCompile with DSA to enable device-side assertions.", "crash", "own-kernels"),
    ("mat1 and mat2 shapes cannot be multiplied (257x1280 and 1152x12288)", "crash", "wrong-vision"),
    ("My onnx pose node is running on the CPU", "slow", "onnx"),
    ("SomePreprocessor\nFailed to parse ONNX model", "crash", "model-damaged"),
    ("The ReActor nodes are missing", "crash", "unbuilt"),
    ("It is slow with TeaCache, and the previous version was working", "slow", "slow-since-update"),
    ("用了Q5以后很慢", "slow", "gguf"),
    ("It gets stuck and gives an error: shape '[1, 9, 2]' is invalid for input of size 19", "crash", "picture-size"),
    ("With ZLUDA I get cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", "crash", "zluda"),
    ("OSError: [Errno 10013] error while attempting to bind on address", "crash", "port-reserved"),
    ("My Wan clip is black since the update\ninvalid value encountered in cast", "black", "sage"),
]


@pytest.mark.parametrize(("first", "error", "frame"), ERRORS, ids=[row[0] for row in ERRORS])
def test_the_family_of_an_error_gives_the_first_suspect(first, error, frame):
    log = failed_job(error, frame)
    for form in (log, flattened(log), report("SomeNode", error, "/execution.py:execute", frame)):
        assert diagnose(form).suspects[0].id == first, form


@pytest.mark.parametrize(("words", "symptom", "first"), WORDS, ids=[row[2] for row in WORDS])
def test_words_alone_give_a_symptom_and_a_suspect(words, symptom, first):
    found = diagnose(words)
    assert (found.symptom, found.suspects[0].id) == (symptom, first)


@pytest.mark.parametrize(
    "log", [f"My pictures come out black.\n{START}\n{job(DONE)}", f"{job(DONE)}\nWhy is my picture all black?"]
)
def test_a_good_log_with_a_complaint_is_not_healthy(log):
    assert {name: diagnose(form(log)).symptom for name, form in FORMS.items()} == dict.fromkeys(FORMS, "black")


@pytest.mark.parametrize(
    "log",
    [
        job(DONE) + "Prompt: a black square, slow zoom, film noise",
        job("a black image, slow", DONE, early="Preview might run very slowly"),
        "[some-pack] The new canvas is slow, and I cannot work around that.\n" + job(DONE),
        "UserWarning: this falls back to the processor, which is slow\n" + job(DONE),
        f"I see no errors. Is all well?\n{START}\n{job(DONE)}",
    ],
    ids=range(5),
)
def test_what_programs_print_is_no_complaint(log):
    assert diagnose(log).verdict == "healthy"


@pytest.mark.parametrize(
    ("words", "headline"),
    [
        ("The nodes are missing when I open the workflow", "Something does not work in ComfyUI"),
        ("KSampler\nlist index out of range", "Something does not work in ComfyUI"),
        ("It says reconnecting as soon as I press Run", "ComfyUI crashed"),
    ],
)
def test_only_what_ended_is_said_to_have_crashed(words, headline):
    assert diagnose(words).headline == headline


BROKEN_PACK = trace("KeyError: 'x'", "/nodes.py:load_custom_node", PACK) + "0.1 seconds (IMPORT FAILED): some-pack"


@pytest.mark.parametrize(
    ("words", "log", "first"),
    [
        ("I get mat1 and mat2 shapes cannot be multiplied, an error", job(DONE, early=XFORMERS), "models-mismatch"),
        ("I get reconnecting when I queue a video", job(DONE, early=BROKEN_PACK), "memory"),
        ("My upscaler is broken since the update", job(DONE, attention="sage"), "regression"),
        ("ImportError: cannot import name 'A' from 'timm'", banner() + BROKEN_PACK, "libraries"),
        ("### Expected Behavior\nMy image is black", job(DONE, attention="sage"), "sage"),
        ("GGUF is slow for me", banner() + BROKEN_PACK, "gguf"),
        ("The preview looks fine, my picture is black", job("- Required input is missing: image", DONE), "vae"),
        ("My nodes are missing", f"{banner()}{BROKEN_PACK}\nStarting server", "pack"),
    ],
    ids=range(8),
)
def test_what_the_user_writes_about_leads_over_the_logs_asides(words, log, first):
    assert diagnose(f"{words}\n{START}\n{log}").suspects[0].id == first


def test_a_known_cause_in_the_users_words_leads_over_a_pack_that_does_not_load():
    found = diagnose(f"My loader says: Error while deserializing header\n{START}\n{banner()}{BROKEN_PACK}")
    assert found.headline == "A model file is damaged"


@pytest.mark.parametrize(
    ("words", "first", "sureness"),
    [
        ("My video is blurry. It is fine when I disable Sage.", "sage", "likely"),
        ("My video is black. Without custom nodes it works.", "out-of-step", "likely"),
        ("The job fails. Without --fast it works.", "fast", "likely"),
        ("The job fails, and bypassing Sage resolved that.", "sage", "likely"),
        ("My video is black. I tried disabling Sage, with the same result.", "speed-ups", "guess"),
        ("My video is black. I tried without Sage and it does not work either.", "speed-ups", "guess"),
    ],
    ids=range(6),
)
def test_what_the_user_has_tried_counts_for_or_against_a_suspect(words, first, sureness):
    found = diagnose(words).suspects[0]
    assert (found.id, found.sureness) == (first, sureness)


def test_what_a_form_expects_does_not_name_the_symptom():
    form = "### Expected Behavior\nA video with little noise\n### Actual Behavior\nThe server crashes"
    assert diagnose(form).symptom == "crash"


def test_a_remark_between_two_parts_of_a_log_is_read():
    found = diagnose(f"Please look at this.\n{START}\nBut my pictures come out black\n{job(DONE)}")
    assert found.symptom == "black"


@pytest.mark.parametrize(
    ("error", "frames", "first"),
    [
        ("ModuleNotFoundError: No module named 'some_library'", [PACK], "requirements"),
        ("FileNotFoundError: No such file: 'D:/custom_nodes/some-pack/__init__.py'", [], "pack-incomplete"),
    ],
    ids=range(2),
)
def test_an_error_that_was_pasted_without_its_run_is_no_aside(error, frames, first):
    log = trace(error, "/nodes.py:load_custom_node", *frames)
    assert diagnose(f"I get an error and I am lost.\n{log}").suspects[0].id == first


def test_a_pack_that_only_passes_an_error_on_is_not_blamed():
    watcher = "/custom_nodes/a-pack/sample_error_enhancer.py"
    assert diagnose(failed_job("KeyError: 0", watcher, CORE)).unknown[0].pack is None


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("ValueError: Unsupported CUDA architecture: sm75", "sage-too-old"),
        ("I have a Radeon.\nRuntimeError: sageattention is not new enough version", "gpu-unsupported"),
        (
            "It happens only when I choose sageattn.\nCUDA error: no kernel image is available",
            "sage-torch-abi-mismatch",
        ),
    ],
)
def test_sages_refusal_of_a_card_is_put_down_to_the_right_part(log, cause):
    assert diagnose(log).causes[0].id == cause


def test_a_remark_beside_an_error_is_not_taken_for_its_message():
    log = "I ran out of memory with the big file.\n" + trace("ValueError: Invalid text encoder").partition("\n")[2]
    assert diagnose(log).suspects[0].id == "model-unknown"


def test_no_step_asks_for_a_terminal():
    texts = (
        resource_path("doctor", name).read_text("utf-8") for name in ("causes.toml", "suspects.toml", "signs.toml")
    )
    assert re.findall(r"(?m)^advice = .*(?:pip install|with ComfyUI's own Python).*", "\n".join(texts)) == []


def test_a_step_names_both_libraries_that_do_not_fit():
    error = "ImportError: cannot import name 'cached_download' from 'huggingface_hub'"
    assert "diffusers / huggingface_hub" in diagnose(failed_job(error, PACK, "diffusers/a.py")).next_step


def test_a_pack_that_stops_on_purpose_is_taken_at_its_word():
    log = failed_job("ValueError: Connect a mask", PACK).replace("out = step(x)", 'raise ValueError("Connect a mask")')
    assert diagnose(log).suspects[0].id == "node-says"


def test_a_nodes_error_leads_over_what_the_server_prints_afterwards():
    later = trace("TimeoutError: no answer", "/custom_nodes/a-manager/fetch.py")
    assert diagnose(failed_job(SIZES.format(61, 60, 3), CORE) + later).suspects[0].id == "picture-size"


REFUSED = "Failed to validate prompt for output 9:\n- Required input is missing: images\nOutput will be ignored"
FELL_BACK = "Error running sage attention: Unsupported head_dim: 160, using pytorch attention instead."
WARNED = "A module that was compiled using NumPy 1.x cannot be run in NumPy 2.1\nRequested to load Flux"
NOT_SERVED = trace("FileNotFoundError: No such file or directory: 'D:/models/a.pt'", "aiohttp/web_protocol.py", PACK)


@pytest.mark.parametrize(
    ("before", "after"), [(REFUSED, ""), (FELL_BACK, ""), (WARNED, ""), ("", NOT_SERVED)], ids=range(4)
)
def test_a_fault_that_comfyui_carried_on_from_does_not_hide_what_ended_the_job(before, after):
    found = diagnose(failed_job(SIZES.format(61, 60, 3), CORE, before=before) + after)
    assert (found.suspects[0].id, bool(found.problems)) == ("picture-size", True)


def test_a_fallback_does_not_survive_a_fault_of_the_card():
    log = failed_job("RuntimeError: CUDA error: unknown error", CORE, before=FELL_BACK)
    assert diagnose(log).leads_with_cause


def test_a_stack_that_is_cut_short_keeps_the_message_of_its_heading():
    heading = "!!! Exception during processing !!! CUDA error: invalid argument\nOne hint.\nAnother hint.\n"
    frames = trace("", "/execution.py:execute", "/execution.py:get_output_data", "/execution.py:process_inputs")
    assert diagnose(heading + frames).suspects[0].id == "pinned-memory"


def test_a_tensor_on_the_wrong_device_is_put_down_to_the_flag_that_keeps_it_on_the_card():
    log = failed_job("RuntimeError: Expected all tensors to be on the same device", PACK)
    assert diagnose(f"{START} --gpu-only\n{log}").suspects[0].id == "offloading"


def test_a_packs_failed_startup_script_outranks_the_mention_of_a_start():
    log = "I see this at startup.\nFailed to execute startup-script: D:/custom_nodes/a-pack/prestartup_script.py / 'x'"
    assert diagnose(log).suspects[0].name == "a-pack"


def test_troubles_of_the_start_are_not_blamed_for_a_black_picture():
    log = job(DONE, early=XFORMERS, attention="sage") + trace("KeyError: 'x'", PACK)
    found = with_symptom(diagnose(log), Symptom.BLACK)
    assert (found.headline, found.suspects[0].id) == (Symptom.BLACK.headline, "sage")
    assert "pack" not in [each.id for each in found.suspects]


def test_a_fault_that_the_start_outlived_does_not_hide_a_silent_end():
    log = f"{banner(early=XFORMERS)}Starting server\ngot prompt\nRequested to load Flux\nPress any key to continue"
    assert [each.id for each in diagnose(log).causes] == ["closed-while-loading", "extension-torch-mismatch"]


@pytest.mark.parametrize(
    ("error", "frame", "cause", "words"),
    [
        ("torch.OutOfMemoryError: Allocation on device", "/comfy/ldm/wan/vae.py:decode", "out-of-memory", "tiles"),
        (
            "torch.OutOfMemoryError: Allocation on device",
            "/a/WanVideoWrapper/nodes_sampler.py",
            "out-of-memory",
            "swap",
        ),
        ("torch.OutOfMemoryError: Allocation on device", CORE, "out-of-memory", "fewer frames"),
        ("RuntimeError: CUDA error: out of memory", CORE, "out-of-memory", "pinned"),
        ("TypeError: forward_orig() got an unexpected keyword argument 'a'", CORE, "node-out-of-step", "patches"),
        (
            "TypeError: Loader.load() got an unexpected keyword argument 'a'",
            "/execution.py:process_inputs",
            "node-out-of-step",
            "add it again",
        ),
        ("_pickle.UnpicklingError: invalid load key, 'v'.", PACK, "model-file-corrupt", "again"),
        ("NotImplementedError: Could not run 'torchvision::nms' on CUDA", PACK, "torch-family-mismatch", "companions"),
        ("RuntimeError: Unexpected optimization option guard_filter_fn", CORE, "torch-too-old", "PyTorch"),
        ("DependencyCycleError: Dependency cycle detected", CORE, "workflow-refused", "red"),
        ("ValueError: buffer length must be even", "/comfy/utils.py:load_safetensors", "model-file-corrupt", "again"),
    ],
    ids=range(11),
)
def test_advice_fits_where_a_cause_struck(error, frame, cause, words):
    (found,) = diagnose(failed_job(error, frame).replace("0.3.60", "0.30.0")).causes
    assert (found.id, words in found.advice) == (cause, True)


def test_a_step_has_a_name_to_fill_in_only_where_each_rule_gives_one():
    for row in tomllib.loads(resource_path("doctor", "suspects.toml").read_text("utf-8"))["suspects"].values():
        is_named = "title" not in row
        assert set(re.findall(r"\{(.*?)\}", row["advice"])) == ({"name"} if is_named else set())
        assert not is_named or all("names" in rule for rule in row["rules"])


def test_what_pip_found_in_order_is_not_blamed_for_its_error():
    found = diagnose(
        "Requirement already satisfied: timm>=1.0 in D:\\lib (from -r requirements.txt (line 1)) (1.0.9)\n"
        "Processing E:\\old wheels\\six-1.0-py3-none-any.whl (from timm>=1.0->-r requirements.txt (line 1))\n"
        "ERROR: Could not install packages due to an OSError: [Errno 2] No such file or directory: 'six.whl'"
    )
    assert [each.id for each in found.suspects if each.sureness != "guess"] == []


@pytest.mark.parametrize(
    ("error", "frame", "owner"),
    [
        ("AttributeError: type object 'OddNode' has no attribute 'INPUT_TYPES'", "/server.py:node_info", "OddNode"),
        ("AttributeError: type object 'OddNode' has no attribute 'RETURN_TYPES'", "/execution.py:validate", "OddNode"),
        ("AttributeError: 'OddNode' object has no attribute 'FUNCTION'", "/execution.py:get_output_data", "OddNode"),
        ("TypeError: 'NoneType' object is not iterable", "/server.py:node_info", "Odd Node"),
        ("AttributeError: type object 'Format' has no attribute 'scale'", CORE, "ComfyUI"),
    ],
    ids=range(5),
)
def test_an_error_about_a_nodes_class_is_the_nodes(error, frame, owner):
    heading = "[ERROR] An error occurred while retrieving information for the 'Odd Node' node.\n"
    assert diagnose(heading * ("server" in frame) + trace(error, frame)).headline == f"There is an error in {owner}"


@pytest.mark.parametrize("real", [failed_job("KeyError: 'real'", PACK), "KeyError: 'real'\n"], ids=["job", "bare"])
def test_an_exception_that_python_ignored_is_not_the_error(real):
    ignored = trace("AttributeError: 'Bar' object has no attribute 'fp'", "tqdm/std.py:__del__")
    found = diagnose(f"{real}Exception ignored in: <function Bar.__del__ at 0x01>\n{ignored}")
    assert [each.evidence for each in found.unknown] == ["KeyError: 'real'"]


@pytest.mark.parametrize(
    "words",
    [
        "It is slow since the update",
        "It is slow, it reloads the model each time",
        "I run out of memory since the update",
        "My RAM fills up until it crashes",
        "The DisTorch loader stopped working",
        "It crashes with an illegal memory access error",
        "I get CUDA error: invalid argument",
    ],
)
def test_no_step_names_a_flag_that_the_logs_comfyui_shows_no_sign_of(words):
    def newer_flags(log):
        steps = " ".join(each.step for each in diagnose(f"{words}\n{START}\n{log}").suspects)
        assert steps
        return re.findall(r"--disable-(?:dynamic|pinned|async)|--high-ram", steps)

    assert newer_flags(job(DONE)) == newer_flags(f"got prompt\nLoading 1 new model\n{DONE}") == []
    assert newer_flags(job(DONE, early="DynamicVRAM support detected and enabled"))


def test_a_causes_advice_names_no_such_flag_either():
    log = "It used to work.\n" + failed_job("torch.OutOfMemoryError: Allocation on device", CORE)
    assert "--disable" not in diagnose(log).causes[0].advice
    assert "--disable-dynamic-vram" in diagnose(log.replace("0.3.60", "0.30.0")).causes[0].advice


def test_the_folders_own_flags_overrule_the_log():
    step = "Close programs. Start with --high-ram. Restart."
    assert fitted(step, Clues(run="dynamic vram", known_flags=frozenset({"--cpu"}))) == "Close programs. Restart."
    assert fitted(step, Clues(run="got prompt", known_flags=frozenset({"--high-ram"}))) == step


@pytest.mark.parametrize("code", translations.TRANSLATED)
def test_a_translation_names_each_flag_in_the_same_sentence_as_the_english(code):
    """Or `fitted` would drop other advice, or half a sentence, with the flag."""

    def flags_by_sentence(text):
        return [set(re.findall(r"--[a-z][a-z0-9-]*", each)) for each in _SENTENCE_END.split(text) if each]

    catalogue = polib.mofile(str(resource_path("locale", "compiled", code, "LC_MESSAGES", "app.mo")))
    steps = [entry for entry in catalogue if any(flag in entry.msgid for flag in _NEWER_FLAGS)]
    assert steps
    assert [step.msgstr for step in steps if flags_by_sentence(step.msgstr) != flags_by_sentence(step.msgid)] == []


@pytest.mark.parametrize(
    ("words", "first"),
    [
        ("Since the update my pictures are black with the loader set to fp16", "precision"),
        ("With the fp8 file I get only noise", "precision"),
        ("After updating, the output is black when fp16 accumulation is on", "fast"),
    ],
)
def test_a_precision_that_the_user_names_outranks_an_update(words, first):
    assert diagnose(words).suspects[0].id == first


@pytest.mark.parametrize("name", ["dynamic-vram", "comfy-compiler", "regression", "out-of-step"])
def test_a_common_step_is_one_thing_with_one_fallback(name):
    advice = tomllib.loads(resource_path("doctor", "suspects.toml").read_text("utf-8"))["suspects"][name]["advice"]
    _step, fallback = _SENTENCE_END.split(advice)
    assert fallback.startswith("If ")
    assert not re.search(r"\b(or|and)\b", fallback)
