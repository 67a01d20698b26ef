"""The weights lever, on ComfyUI's own layers and patches."""

import copy
import json
from types import SimpleNamespace

import comfy.model_patcher
import comfy.ops
import comfy.weight_adapter
import pytest
import torch

from sageup_kernels.ops.weights.formats import Format, Lora
from sageup_kernels.ops.weights.reference import random_weights, unpacked
from sageup_node.dial.budget import ALLOWANCE, Allowance
from sageup_node.events import Listener, ModelPass, SamplerCall
from sageup_protocol.settings import BUDGETS
from tests.support.imitated_gguf import GGMLOps

SIDE = 256


def lora_patch(strength=1.0, rows=SIDE, offset=None, rank=12, **more):
    up, down = (torch.randn(shape).half() / 20 for shape in ((rows, rank), (rank, SIDE)))
    adapter = comfy.weight_adapter.LoRAAdapter(set(), (up, down, 6.0, None, more.get("dora"), None))
    return strength, adapter, 1.0, offset, None


def exactly(stored, patches, x):
    loras = [
        Lora(
            *(one.to(x.device) for one in adapter.weights[:2]),
            strength * 6 / len(adapter.weights[1]),
            (offset or (0, 0))[1],
        )
        for strength, adapter, _, offset, _ in patches
    ]
    return x.double() @ unpacked(stored, loras).T


def error(result, exact):
    return float((result - exact).norm() / exact.norm())


def gguf_layer(node, *patches):
    stored = random_weights(Format.Q4_K, SIDE, SIDE, node.device)
    layer = GGMLOps.Linear(stored)
    layer.weight.patches = [(list(patches), "key")] if patches else []
    return layer, stored


@pytest.fixture
def x(node):
    return torch.randn(1, 1024, SIDE, device=node.device).bfloat16()


def test_gguf_with_two_loras_is_closer_to_float64_than_comfyui(node, x):
    patches = lora_patch(0.8), lora_patch(-1.2, 64, (0, 128, 64))
    (layer, stored), identity = gguf_layer(node, *patches), torch.eye(SIDE).to(x)
    with node.job(None) as off:
        theirs = layer(identity)
    with node.job() as job:
        first, second = layer(identity), layer(identity)
    assert (off.uses, job.uses) == ({}, {"weights": (1, 1)}) and torch.equal(first, second)
    assert error(first, exactly(stored, patches, identity)) < 0.8 * error(theirs, exactly(stored, patches, identity))


def test_another_strength_and_off_hold_at_once_and_leave_no_trace(node, x):
    _, adapter, *rest = patch = lora_patch()
    layer, stored = gguf_layer(node, patch)
    with node.job(None):
        before = layer(x)
    for strength in (1.0, -3.0):
        layer.weight.patches = [([(strength, adapter, *rest)], "key")]
        with node.job():
            assert error(layer(x), exactly(stored, layer.weight.patches[0][0], x)) < 0.004
    layer.weight.patches = [([patch], "key")]
    with node.job(None):
        assert torch.equal(layer(x), before)


def test_another_lora_is_checked_anew_and_another_strength_is_not(node, x):
    _, adapter, *rest = patch = lora_patch()
    (layer, _), checks = gguf_layer(node), []
    layer.get_weight = lambda *arguments: checks.append(1) or GGMLOps.Linear.get_weight(layer, *arguments)
    for one, so_far in (patch, 1), ((0.3, copy.copy(adapter), *rest), 1), (lora_patch(), 2):
        layer.weight.patches = [([one], "key")]
        with node.job() as job:
            layer(x)
        assert (job.uses, len(checks)) == ({"weights": (1, 1)}, so_far)


def test_any_other_patch_gets_our_unpacking_and_comfyuis_merge(node, x):
    layer, _ = gguf_layer(node, lora_patch(dora=torch.rand(SIDE, 1) + 0.5))
    with node.job(None):
        theirs = layer(x)
    with node.job() as job:
        assert torch.equal(layer(x), theirs)
    assert job.uses == {"weights": (1, 1)} and layer.weight.patches


def test_a_layer_that_disagrees_with_comfyui_is_left_to_it(node, x):
    layer, _ = gguf_layer(node)
    layer.get_weight = lambda *arguments: 1.1 * GGMLOps.Linear.get_weight(layer, *arguments)
    with node.job(None):
        theirs = layer(x)
    with node.job() as job:
        assert torch.equal(layer(x), theirs) and torch.equal(layer(x), theirs)
    assert job.uses == {"weights": "fault"}


def test_a_cut_file_gets_the_packs_own_error(node, x):
    stored = random_weights(Format.Q4_K, SIDE, SIDE, node.device)
    with node.job(), pytest.raises(RuntimeError, match="invalid for input of size"):
        GGMLOps.Linear(stored._replace(data=stored.data[:-1]))(x)


def core_layer(node, format, *patches):
    """In main memory with its patches as a weight function, as ComfyUI leaves a layer that it streams."""
    stored = random_weights(format, SIDE, SIDE, "cpu")._replace(rotated=format == Format.I8)
    about = {Format.I8: {"format": "int8_tensorwise", "convrot": True}, Format.E4M3: {"format": "float8_e4m3fn"}}
    state = {"weight": stored.data}
    if format in about:
        text = torch.tensor(list(json.dumps(about[format]).encode()), dtype=torch.uint8)
        state |= {"weight_scale": stored.scale, "comfy_quant": text}
    ops = comfy.ops.mixed_precision_ops() if format in about else comfy.ops.disable_weight_init
    layer = ops.Linear(SIDE, SIDE, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.load_state_dict(state)
    layer.comfy_cast_weights = True
    layer.weight_function = [comfy.model_patcher.LowVramPatch("key", {"key": list(patches)})] if patches else []
    scale = None if stored.scale is None else stored.scale.to(node.device)
    return layer, stored._replace(data=stored.data.to(node.device, copy=True), scale=scale)


@pytest.mark.parametrize("format", [Format.BF16, Format.E4M3, Format.I8])
def test_a_streamed_layer(node, x, format):
    patches = [lora_patch()]
    layer, stored = core_layer(node, format, *patches)
    with node.job(None):
        theirs = layer(x)
    with node.job() as job:
        ours = layer(x)
    assert job.uses == {"weights": (1, 1)}
    assert error(ours, exactly(stored, patches, x)) <= error(theirs, exactly(stored, patches, x)) < 0.01
    with node.job(None):
        assert torch.equal(layer(x), theirs)


def in_a_pass(node, layer, x, quality="faster"):
    def sample(guider):
        node.events.tell(lambda lever: lever.steps_started(guider))
        return node.events.around(Listener.around_pass)(ModelPass(layer, (x,), {}))

    options = {"transformer_options": {ALLOWANCE: Allowance(quality, BUDGETS[quality])}}
    guider = SimpleNamespace(model_patcher=SimpleNamespace(model=layer), model_options=options)
    return node.events.around(Listener.around_sampling)(SamplerCall(sample, (guider,), {}))


@pytest.mark.parametrize("kind", ["gguf", "bf16"])
def test_int8_is_for_the_diffusion_model_from_faster_on(node, x, kind):
    patches = [lora_patch()]
    layer, stored = gguf_layer(node, *patches) if kind == "gguf" else core_layer(node, Format.BF16, *patches)
    with node.job("balanced") as balanced:
        wide = in_a_pass(node, layer, x, "balanced")
    with node.job("balanced") as faster:  # as with a tuning, or the graph node
        narrow = in_a_pass(node, layer, x)
        assert torch.equal(layer(x), wide)
    assert "int8" not in balanced.uses and faster.uses["int8"] == (1, 1)
    assert 0.005 < error(narrow, exactly(stored, patches, x)) < 0.02


def test_a_layer_that_int8_would_spoil_stays_in_16_bits(node, x):
    layer, _ = core_layer(node, Format.BF16)
    layer.weight.data[:, 0], x[..., 0] = 0, 500  # a huge channel that the layer ignores
    with node.job(None):
        theirs = layer(x)
    with node.job("faster") as job:
        assert torch.equal(in_a_pass(node, layer, x), theirs)
    assert job.uses == {"int8": "spoils"}
