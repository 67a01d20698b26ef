"""The kernels against a float64 reference, as each card would run them."""

import itertools

import pytest

pytest.importorskip("torch")

import torch

from sageup_kernels import attention
from sageup_kernels.ops.attention import api
from sageup_kernels.ops.attention.planning import Request, form_of, plan
from sageup_kernels.ops.attention.variants import tilings
from sageup_runtime.attention.cases import PATTERNS, REPORTED, SHORT, Case, Inputs, reference
from sageup_runtime.checks import relative_error

NORMAL_LIMIT, PATTERN_LIMIT = 0.02, 0.04


def error_of(inputs, family, scale=None, causal=False):
    q, k, v, mask = inputs
    # Freed memory is handed out again, so anything that the kernel fails to write stays NaN.
    torch.full((q.numel() * 2,), torch.nan, device=q.device)
    out = attention(q, k, v, mask=mask, scale=scale, is_causal=causal, family=family)
    assert out.dtype == q.dtype
    return relative_error(out, reference(inputs, scale, causal=causal, dtype=torch.float64))


def normal(*shape, dtype="bfloat16"):
    return Case("normal", shape, dtype).inputs()


def test_patterns_and_reported_cases(family):
    for case in (*PATTERNS, *REPORTED, *SHORT):
        limit = PATTERN_LIMIT if case.pattern in ("peaked", "token-outliers") else NORMAL_LIMIT
        assert error_of(case.inputs(), family) < limit, case.name


@pytest.mark.parametrize("dim", [40, 64, 80, 96, 160, 256])
def test_head_dims(family, dim):
    assert error_of(normal(2, 3, 333, 700, dim, dtype="float16"), family) < NORMAL_LIMIT


def test_float32(family):
    assert error_of(normal(2, 3, 333, 700, 128, dtype="float32"), family) < NORMAL_LIMIT


@pytest.mark.parametrize("dim", [64, 128])
def test_every_tiling(family, gpu, dim):
    inputs = Case("masked", (2, 3, 777, 1500, dim), pattern="key-mask").inputs()
    card, exact = api.card(gpu), reference(inputs)
    for tiling, mask in itertools.product(tilings(family, card.arch, dim), (inputs.mask, None)):
        forms = (None if tensor is None else form_of(tensor) for tensor in (*inputs[:3], mask))
        out = plan(card, Request(*forms, None, False, True, family), tiling).run(*inputs[:3], mask)
        expected = exact if mask is not None else reference(inputs._replace(mask=None))
        assert relative_error(out.transpose(1, 2), expected) < NORMAL_LIMIT, tiling


def test_lengths_around_the_tile_edges(family):
    for q_len, kv_len in itertools.product((1, 17, 128, 193), (1, 2, 64, 127, 128, 129, 257, 641)):
        assert error_of(normal(1, 4, q_len, kv_len, 128), family) < 0.03, (q_len, kv_len)


def test_a_quarter_of_a_million_keys_and_queries(family):
    assert error_of(normal(1, 1, 100, 250_000, 128), family) < NORMAL_LIMIT
    assert error_of(normal(1, 1, 250_000, 100, 128), family) < NORMAL_LIMIT


def test_layouts_give_the_same_bits(family):
    q, k, v, _ = normal(2, 4, 300, 500, 128)
    expected = attention(q, k, v, family=family)
    assert torch.equal(attention(q.contiguous(), k.contiguous(), v.contiguous(), family=family), expected)
    by_row = attention(*(x.transpose(1, 2) for x in (q, k, v)), layout="NHD", family=family)
    assert torch.equal(by_row.transpose(1, 2), expected)


def test_odd_strides_and_offsets(family):
    q, k, v, _ = normal(2, 4, 300, 500, 257)
    channels_outermost = v[..., :128].permute(3, 0, 1, 2).contiguous().permute(1, 2, 3, 0)
    assert error_of(Inputs(q[..., 1:129], k[:1, :, :, 1::2], channels_outermost[:1]), family) < NORMAL_LIMIT


def test_grouped_heads_and_scales(family):
    q, k, v, _ = normal(2, 8, 300, 500, 128)
    for kv_heads, scale in (1, 0.05), (2, -0.08), (4, 0.0):
        assert error_of(Inputs(q, k[:, :kv_heads], v[:, :kv_heads]), family, scale) < NORMAL_LIMIT


def test_causal(family):
    for q_len, kv_len in (700, 700), (300, 900), (900, 300), (1, 1):
        assert error_of(normal(1, 4, q_len, kv_len, 128), family, causal=True) < NORMAL_LIMIT


@pytest.mark.parametrize("kind", ["bool", "additive"])
def test_masks_of_every_broadcast(family, kind):
    q, k, v, _ = normal(2, 4, 200, 333, 128)
    for shape in (333,), (200, 333), (2, 1, 1, 333), (1, 4, 1, 333), (4, 200, 333), (2, 4, 200, 333), (200, 1):
        mask = shown = torch.rand(shape, device="cuda") > 0.3
        if kind == "additive":
            mask = torch.randn(shape, device="cuda").masked_fill(~shown, -torch.inf).bfloat16()
        assert error_of(Inputs(q, k, v, mask), family) < NORMAL_LIMIT, shape
        assert error_of(Inputs(q, k[:, :2], v[:, :2], mask), family) < NORMAL_LIMIT, shape


def test_a_row_that_sees_no_key_is_zero(family):
    q, k, v, _ = normal(2, 4, 200, 333, 128)
    mask = torch.ones(2, 1, 1, 333, dtype=torch.bool, device="cuda")
    mask[0], mask[1, ..., :300] = False, False
    assert not attention(q, k, v + 5, mask=mask, family=family)[0].any()
    assert error_of(Inputs(q, k, v, mask), family) < NORMAL_LIMIT


def test_hidden_keys_cannot_leak(family):
    q, k, v, mask = Case("masked", (1, 4, 200, 900, 128), pattern="key-mask").inputs()
    hidden = ~mask[:, :, 0, :, None]
    exact = reference(Inputs(q, k, v, mask))
    for junk in 1e4, torch.nan:
        out = attention(q, k.masked_fill(hidden, junk), v.masked_fill(hidden, junk), mask=mask, family=family)
        assert relative_error(out, exact) < NORMAL_LIMIT, junk


def test_padding_masked_with_the_lowest_float(family):
    q, k, v, mask = Case("masked", (1, 4, 200, 900, 128), pattern="key-mask").inputs()
    mask[..., :300] = False
    additive = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, torch.finfo(q.dtype).min)
    assert error_of(Inputs(q, k, v, additive), family) < NORMAL_LIMIT


def test_a_row_whose_every_key_has_the_lowest_float_gets_an_average_of_the_values(family):
    q, k, v, _ = normal(1, 4, 200, 900, 128)
    for rows in 1, 200:
        mask = q.new_full((1, 1, rows, 900), torch.finfo(q.dtype).min)
        assert (attention(q, k, v, mask=mask, family=family) - v.mean(2, keepdim=True)).abs().max() < 0.05


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_inputs_that_are_not_finite_come_out_as_nan(family, poison):
    for dim, dtype in (128, "bfloat16"), (64, "float16"), (80, "float16"):
        q, k, v, _ = normal(1, 4, 200, 3000, dim, dtype=dtype)
        q[0, 0, 77, dim - 3] = k[0, 1, 1234, 9] = v[0, 2, 2999, 5] = poison
        spoilt = attention(q, k, v, family=family)[0].isnan()
        assert spoilt[0].any(1).nonzero().tolist() == [[77]] and spoilt[1:3].all() and not spoilt[3].any(), dim


def test_extreme_values_stay_finite(family):
    q, k, v, _ = normal(1, 4, 200, 900, 128)
    for q_gain, k_gain, v_gain in (1e6, 1e-6, 1e12), (1e-8, 1e8, 1e-8), (0, 1, 1), (1, 0, 1):
        assert error_of(Inputs(q * q_gain, k * k_gain, v * v_gain), family) < NORMAL_LIMIT, (q_gain, k_gain, v_gain)
    assert error_of(Inputs(q, k + 50, v), family) < NORMAL_LIMIT
    assert attention(q, k, v * 0, family=family).abs().max() < 1e-12
    # Each query is one of the keys, so one key wins by far however coarsely huge scores are rounded.
    for gain in 10, 1e3, 1e6:
        assert error_of(Inputs(k[:, :, :200] * gain, k * gain, v), family) < NORMAL_LIMIT, gain


def test_sinks_of_any_size_and_place(family):
    for dim, kv_len in (64, 1000), (128, 33000):
        for pattern in "sink", "sinks":
            q, k, v, _ = Case(pattern, (1, 4, 200, kv_len, dim), "float16", pattern).inputs()
            assert error_of(Inputs(q, k.roll(777, 2), v.roll(777, 2)), family) < PATTERN_LIMIT, (dim, pattern)


def test_a_sink_that_is_found_only_by_the_attention_it_draws(family):
    for dim in 64, 96, 128:
        q, k, v, _ = Case("sink", (1, 4, 300, 33000, dim), pattern="sink").inputs()
        v[:, :, 0] *= 7  # to a seventh of the others' size
        # The keys' mean moves all scores alike, so it must hide no sink.
        assert error_of(Inputs(q * 1.25, k - q.mean(2, keepdim=True) * 8, v), family) < NORMAL_LIMIT, dim


def test_values_at_the_end_of_fp16s_range(family):
    q, k, v, _ = normal(1, 4, 200, 900, 128, dtype="float16")
    assert error_of(Inputs(q * 4, k, v.sign() * 65504), family) < 0.05


def test_scores_that_keep_growing(family):
    q, k, v, _ = normal(1, 4, 200, 2000, 128)
    rising = torch.linspace(0, 200, 2000, device="cuda")
    assert error_of(Inputs(q, k, v, rising), family) < NORMAL_LIMIT
