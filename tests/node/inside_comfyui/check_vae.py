"""The VAE lever, on small copies of ComfyUI's own VAEs."""

import math

import comfy.model_management
import comfy.sd
import pytest
import torch

from sageup_kernels.ops.conv import convolution, strips
from sageup_runtime.conv import coding
from tests.support.vaes import architecture, randomised


def small(node, name):
    return randomised(architecture(name, small=True)).to(node.device, working_type(node))


def working_type(node):
    return torch.float32 if node.device.type == "cpu" else torch.float16


def noise(node, *size):
    return torch.randn(size).to(node.device, working_type(node))


def decibels(ours, theirs):
    assert ours.shape == theirs.shape
    return 10 * math.log10(4 / float((ours.float().cpu() - theirs.float().cpu()).square().mean()))


def both(node, work, quality="exact"):
    with node.job(None):
        theirs = work()
    with node.job(quality) as job:
        ours = work()
    return ours, theirs, job.uses


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """The emulator takes seconds for what a card does at once."""
    for name in ("pictures", "wan", "ltx"):
        monkeypatch.setattr(f"sageup_node.comfy.vaes.{name}.PIECE_PIXELS", 48)


@pytest.mark.parametrize(
    ("name", "direction", "size"),
    [
        ("flux", "decode", (2, 16, 1, 3)),
        ("flux", "encode", (1, 3, 17, 26)),
        ("wan", "decode", (1, 16, 1, 1, 2)),
        ("wan", "decode", (1, 16, 2, 1, 1)),
        ("wan", "encode", (1, 3, 7, 8, 16)),
        ("wan2.2", "decode", (1, 48, 2, 1, 1)),
        ("wan2.2", "encode", (1, 3, 5, 16, 16)),
        ("ltx", "decode", (1, 128, 2, 2, 3)),
        ("ltx", "encode", (1, 3, 10, 16, 32)),
    ],
)
def test_exact_gives_what_comfyui_gives(node, name, direction, size):
    model, x = small(node, name), noise(node, *size)
    ours, theirs, uses = both(node, lambda: getattr(model, direction)(x))
    assert uses == {"vae": (0, 0)} and decibels(ours, theirs) > 50


def test_a_clip_in_strips_is_what_comfyui_gives(node, monkeypatch):
    model, latent, cuts = small(node, "wan"), noise(node, 1, 16, 2, 1, 2), []
    monkeypatch.setattr(strips, "NARROWEST", 8)
    monkeypatch.setattr(coding, "strips_of", lambda *given: cuts.append(strips.strips_of(*given)) or cuts[-1])
    ours, theirs, _ = both(node, lambda: model.decode(latent))
    assert len(cuts[-1]) == 2 and decibels(ours, theirs) > 50


def test_repeated_frames_are_encoded_once_and_give_the_same_bits(node, monkeypatch):
    model, x, made = small(node, "wan"), noise(node, 1, 3, 17, 8, 8), []
    x[:, :, 1:] = 0.1
    stock = convolution.Layer.__call__
    monkeypatch.setattr(
        convolution.Layer, "__call__", lambda layer, *given: made.append(len(given[0])) or stock(layer, *given)
    )
    with node.job():
        model.encode(x[:, :, :5])  # the first call has ComfyUI's code check ours
        made.clear()
        reused, with_reuse = model.encode(x), sum(made)
        monkeypatch.setattr(torch, "equal", lambda *_: False)
        assert (model.encode(x) == reused).all()
    assert with_reuse < 0.75 * (sum(made) - with_reuse)


def test_repeated_frames_do_not_count_towards_what_int8_would_gain(node, monkeypatch):
    model, x, asked = small(node, "wan"), noise(node, 1, 3, 5, 8, 8), []
    x[:, :, 1:] = 0.1

    def is_worth(choices, work):
        asked.append(sum(multiplications for _shape, multiplications in work))
        return asked[-1] > asked[0] / 2

    monkeypatch.setattr("sageup_runtime.conv.choices.Choices.int8_is_worth_its_check", is_worth)
    with node.job("balanced") as job:
        model.encode(x)
    assert job.uses == {"vae": (0, 0)} and asked[1] == pytest.approx(asked[0] * 2 / 5)


@pytest.mark.parametrize(("rounding", "uses"), [(0.1, (0, 0)), (0.5, "vae-kind")])
def test_the_first_comparison_allows_for_a_vae_that_blows_roundings_up(node, monkeypatch, rounding, uses):
    model = small(node, "flux").decoder
    stock = type(model.conv_out).forward

    def rough(layer, x):
        out = stock(layer, x)
        return out * (1 + rounding * torch.randn_like(out)) if layer is model.conv_out else out

    monkeypatch.setattr(type(model.conv_out), "forward", rough)
    with node.job() as job:
        model(noise(node, 1, 16, 1, 1))
    assert job.uses == {"vae": uses}


@pytest.fixture
def picture_vae(node):
    """Behind ComfyUI's own `VAE`, which loads it, tiles it and estimates its memory."""
    vae = comfy.sd.VAE(randomised(architecture("flux")).state_dict(), dtype=working_type(node))
    vae.first_stage_model.decoder = small(node, "flux").decoder
    return vae


def test_tiles_and_a_smaller_reservation(node, picture_vae, monkeypatch):
    asked, latent, stock = [], torch.randn(1, 16, 3, 2), comfy.model_management.load_models_gpu
    monkeypatch.setattr(
        comfy.model_management,
        "load_models_gpu",
        lambda *models, **named: asked.append(named["memory_required"]) or stock(*models, **named),
    )
    picture_vae.memory_used_decode = estimate = lambda shape, dtype: 4 << 30
    ours, theirs, uses = both(node, lambda: picture_vae.decode_tiled(latent, tile_x=4, tile_y=4, overlap=1))
    assert uses == {"vae": (0, 0)} and decibels(ours, theirs) > 56
    assert asked[1] < 0.6 * asked[0] and picture_vae.memory_used_decode is estimate


@pytest.mark.parametrize("change", ["seamless", "patched", "updated"])
def test_a_changed_vae_is_left_to_comfyui(node, picture_vae, change, monkeypatch):
    decoder, latent = picture_vae.first_stage_model.decoder, torch.randn(2, 16, 2, 2)
    if change == "seamless":
        decoder.conv_out.padding_mode = "circular"
    elif change == "patched":
        decoder.mid.attn_1.forward = lambda x: x
    else:
        monkeypatch.setattr(type(decoder.mid.attn_1), "forward", lambda block, x: -x)
    ours, theirs, uses = both(node, lambda: picture_vae.decode(latent))
    assert uses == {"vae": "vae-kind"} and (ours - theirs).abs().max() < 0.01


def test_a_call_that_would_gain_nothing_is_left_to_comfyui(node, picture_vae, monkeypatch):
    monkeypatch.setattr("sageup_runtime.conv.choices._HOST_MS", 1e30)
    ours, theirs, uses = both(node, lambda: picture_vae.decode(torch.ones(1, 16, 2, 2)))
    assert uses == {"vae": "small"} and torch.equal(ours, theirs)
    monkeypatch.delattr("sageup_node.comfy.vaes.serving.expect_unpatched")  # from now on the model is not even read
    assert both(node, lambda: picture_vae.decode(torch.ones(1, 16, 2, 2)))[2] == {"vae": "small"}


def fail_at(monkeypatch, call, error):
    stock, calls = convolution.prepare, iter(range(1, 10**6))

    def prepare(*arguments):
        if next(calls) == call:
            raise error
        return stock(*arguments)

    monkeypatch.setattr(convolution, "prepare", prepare)


def test_a_fault_midway_falls_back_and_a_lack_of_memory_goes_on_in_tiles(node, picture_vae, monkeypatch, caplog):
    latent = torch.randn(1, 16, 2, 2)
    fail_at(monkeypatch, 35, torch.cuda.OutOfMemoryError("CUDA out of memory"))
    ours, theirs, uses = both(node, lambda: picture_vae.decode(latent))
    assert uses == {"vae": (0, 0)} and "retrying with tiled" in caplog.text and decibels(ours, theirs) > 56
    fail_at(monkeypatch, 9, RuntimeError("launch failed"))
    ours, theirs, uses = both(node, lambda: picture_vae.decode(latent))
    assert uses == {"vae": "fault"} and torch.equal(ours, theirs)


def test_cancel_is_heard_between_frames(node):
    model = small(node, "flux")
    with node.job():
        model.decode(noise(node, 1, 16, 1, 1))
        comfy.model_management.interrupt_current_processing()
        with pytest.raises(comfy.model_management.InterruptProcessingException):
            model.decode(noise(node, 1, 16, 1, 1))


def test_planted_outlier_channels_are_caught(node, monkeypatch):
    model, latent = small(node, "flux"), noise(node, 1, 16, 2, 2)
    blocks = [block for level in model.decoder.up for block in level.block]
    with torch.no_grad():
        model.decoder.conv_out.weight /= 6  # as gentle as a trained VAE, which passes the check
    clean, theirs, uses = both(node, lambda: model.decode(latent), "balanced")
    in_int8 = uses["vae-int8"][0]
    assert in_int8 > 10 and 45 < decibels(clean, theirs) < 60
    with torch.no_grad():
        blocks[3].norm2.weight[::32] *= 3000
        blocks[3].conv2.weight[:, ::32] /= 3000
    ours, theirs, uses = both(node, lambda: model.decode(latent), "balanced")
    assert 0 < uses["vae-int8"][0] < in_int8 and decibels(ours, theirs) > 45
    assert torch.equal(both(node, lambda: model.decode(latent), "balanced")[0], ours)
    monkeypatch.setattr("sageup_runtime.conv.coding.LEAST_DECIBELS", -100)
    assert decibels(*both(node, lambda: model.decode(latent), "balanced")[:2]) < 35
