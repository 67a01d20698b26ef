"""Sparse attention against the reference, as each card would run it."""

import itertools

import pytest
import torch

from sageup_kernels import UnsupportedCall, attention, sparse_attention
from sageup_kernels.ops.attention import api
from sageup_kernels.ops.attention.planning import Request, form_of, plan_sparse
from sageup_runtime.attention import sparse_checks as probe
from sageup_runtime.attention.cases import PROMPT_ROWS, Case, Inputs, reference, worst_head_error
from sageup_runtime.checks import relative_error

ROUNDING_LIMIT = 0.025
VIDEO = (1, 3, 8192, 8192, 128)


def video(*shape, dtype="bfloat16", pattern="video"):
    return Case(pattern, shape or VIDEO, dtype, pattern).inputs()


def attend(inputs, family, **options):
    q, k, v, mask = inputs
    # Freed memory is handed out again, so anything that the kernels read before writing it is NaN.
    torch.full((64 << 20,), torch.nan, device=q.device)
    return sparse_attention(q, k, v, mask=mask, family=family, **options)


def error_of(inputs, family, **options):
    return worst_head_error(attend(inputs, family, **options), reference(inputs, options.get("scale")))


def shares(inputs, family, tolerance=0.1, share=None):
    """The tiles that each head went through, summaries included, as a share of what dense attention takes."""
    forms = (None if tensor is None else form_of(tensor) for tensor in inputs)
    schedule = plan_sparse(api.card(inputs.q.get_device()), Request(*forms, None, False, True, family), share)
    tiles = torch.zeros(inputs.q.shape[:2], dtype=torch.int64, device=inputs.q.device)
    schedule.run(*inputs, tolerance, tiles)
    return tiles.flatten() / schedule.dense_tiles


@pytest.mark.parametrize(("dim", "dtype"), [(64, "float16"), (128, "bfloat16")])
def test_the_tolerance_holds_and_a_wider_one_skips_more(family, dim, dtype):
    inputs = video(2, 3, 8192, 8192, dim, dtype=dtype)
    for tolerance in 0.03, 0.05, 0.12:
        assert tolerance / 2 < error_of(inputs, family, tolerance=tolerance) < tolerance * 1.05
    assert (shares(inputs, family, 0.12) < shares(inputs, family, 0.05)).all()
    assert shares(inputs, family, 0.05).max() < 0.4


def test_a_head_with_nothing_to_skip_runs_dense_beside_others(family):
    inputs = video()
    for tensor in inputs[:3]:
        tensor[:, 1].normal_()
    first, noise, last = shares(inputs, family).tolist()
    assert (first < 0.3, noise, last < 0.3) == (True, 1, True)
    assert relative_error(attend(inputs, family)[:, 1], reference(inputs)[:, 1]) < ROUNDING_LIMIT


def test_a_share_is_kept_whatever_the_data(family):
    inputs = Case("noise", VIDEO).inputs()
    for share in 0.125, 0.5:
        # 128 summaries come on top.
        assert shares(inputs, family, share=share).tolist() == pytest.approx([share + 128 / 8192] * 3)
    assert torch.equal(attend(inputs, family, share=1), attention(*inputs[:3], family=family))


def test_skipped_blocks_count_through_their_summaries(family):
    q, k, v, _ = video()
    assert error_of(Inputs(q * 0, k, v + 0.3), family, share=0.01) < ROUNDING_LIMIT


def test_a_prompts_tokens_are_right_as_queries_and_as_keys(family):
    _, k, v, _ = inputs = video(pattern="video-and-prompt")
    result, exact = attend(inputs, family, tolerance=0.2), reference(inputs)
    assert worst_head_error(result[:, :, PROMPT_ROWS], exact[:, :, PROMPT_ROWS]) < ROUNDING_LIMIT
    # Only the prompt has anything in these channels, so they show what each query took from it.
    prompt_values = v[:, :, PROMPT_ROWS, :16].clone()
    v[..., :16] = 0
    v[:, :, PROMPT_ROWS, :16] = prompt_values
    k[:, :, PROMPT_ROWS] *= 4
    assert worst_head_error(attend(inputs, family, tolerance=0.2)[..., :16], reference(inputs)[..., :16]) < 0.2


def test_a_loud_prompt_does_not_stop_the_rest_from_being_skipped(family):
    inputs = video(pattern="video-and-prompt")
    inputs.k[:, :, PROMPT_ROWS] *= 8
    assert shares(inputs, family).max() < 0.4
    assert error_of(inputs, family) < 0.105


def test_any_lengths(family):
    for q_len, kv_len in (1025, 9001), (9001, 4097), (1, 70000), (70000, 1):
        assert error_of(video(1, 2, q_len, kv_len, 128), family) < 0.105, (q_len, kv_len)
    for q_len, kv_len in itertools.product((1, 193), (1, 65, 129, 8257)):
        assert error_of(video(1, 2, q_len, kv_len, 128), family, share=0.9) < 0.1, (q_len, kv_len)


def test_grouped_heads_scales_and_layouts(family):
    q, k, v, _ = video(2, 4, 4096, 8192, 128)
    assert error_of(Inputs(q, k[:, :2], v[:, :2]), family, scale=0.07) < 0.105
    by_row = sparse_attention(*(x.transpose(1, 2) for x in (q, k, v)), layout="NHD", family=family)
    assert torch.equal(by_row.transpose(1, 2), attend(Inputs(q.contiguous(), k.contiguous(), v.contiguous()), family))


def test_hidden_keys_cannot_leak_and_are_not_visited(family):
    q, k, v, _ = video(2, 2, 4096, 8192, 128)
    mask = torch.rand(2, 1, 1, 8192, device=q.device) > 0.25
    mask[1] = False
    hidden = ~mask[:, :, 0, :, None]
    inputs = Inputs(q, k.masked_fill(hidden, 1e4), v.masked_fill(hidden, 1e4), mask)
    result = attend(inputs, family)
    assert worst_head_error(result[:1], reference(inputs)[:1]) < 0.105
    assert not result[1].any()
    assert shares(inputs, family).max() < 0.4


def test_additive_masks(family):
    q, k, v, _ = video()
    bias = torch.randn(8192, device=q.device, dtype=q.dtype)
    bias[7000:] = torch.finfo(q.dtype).min
    assert error_of(Inputs(q, k, v, bias), family) < 0.105


def test_hard_values(family):
    q, k, v, _ = video()
    for inputs in (q * 1e4, k * 1e-4, v * 1e10), (q, k + 8, v + 30), (q, k * 0, v + 1):
        assert error_of(Inputs(*inputs), family) < 0.105
    for pattern in "sinks", "token-outliers", "peaked":
        assert error_of(Case(pattern, VIDEO, pattern=pattern).inputs(), family) < 0.105, pattern


def test_the_tolerance_holds_where_one_channel_of_v_is_all_there_is(family):
    q, k, v, _ = video()
    for channel in 0, 45, 127:  # each is seen by a part of the sample rows alone
        alone = torch.zeros_like(v)
        alone[..., channel] = v[..., channel]
        assert error_of(Inputs(q, k, alone), family) < 0.125, channel


def test_nan_shows_in_its_own_head_and_spares_the_others(family):
    inputs = video()
    expected = attend(inputs, family)
    inputs.q[:, 0, ::3], inputs.k[:, 0, 5::7] = torch.nan, torch.inf
    out = attend(inputs, family)
    assert out[:, 0].isnan().all() and torch.equal(out[:, 1:], expected[:, 1:])


def test_calls_with_no_sparse_kernel_run_dense(gpu):
    for case in Case("narrow", (1, 2, 4096, 4096, 40)), Case("row mask", (1, 2, 4096, 4096, 64), pattern="row-mask"):
        q, k, v, mask = inputs = case.inputs()
        assert torch.equal(attend(inputs, None), attention(q, k, v, mask=mask))


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"tolerance": torch.nan}, {"share": 0}, {"share": 20}])
def test_settings_out_of_range_are_refused(options):
    q = torch.zeros(1, 1, 8, 64)
    with pytest.raises(UnsupportedCall, match=next(iter(options))):
        sparse_attention(q, q, q, **options)


def test_views_that_reach_past_two_to_the_31_elements(gpu):
    tokens, width = 109_000, 21_504
    if torch.cuda.mem_get_info()[0] < 4 * tokens * width:
        pytest.skip("needs a GPU with 10 GB free")
    inputs, storage = video(1, 1, tokens, tokens, 128), torch.empty(tokens, width, device="cuda", dtype=torch.bfloat16)
    views = [storage[None, None, :, 128 * i : 128 * (i + 1)].copy_(inputs[i]) for i in range(3)]
    for name in "mma", None:
        result = sparse_attention(*views, family=name)
        assert torch.equal(result, attend(inputs, name))
        assert worst_head_error(result[:, :, ::50], reference(inputs._replace(q=inputs.q[:, :, ::50]))) < 0.105


def test_rounds_of_sorting_change_no_bit(family, monkeypatch):
    q, k, v, _ = video(3, 4, 4096, 4096, 128)
    inputs = Inputs(q, k[:, :2], v[:, :2])
    at_once = attend(inputs, family)
    api.forget_schedules()
    monkeypatch.setattr("sageup_kernels.sparse_workspace._MOST_SIDES_AT_ONCE", 7)
    assert torch.equal(attend(inputs, family), at_once)


def test_rounds_give_the_same_bits_as_heads_alone(gpu):
    q, k, v, _ = video(1, 48, 16384, 16384, 128)
    assert torch.equal(sparse_attention(q, k, v)[:, -1:], sparse_attention(q[:, -1:], k[:, -1:], v[:, -1:]))


def test_a_cuda_graph_decides_anew_for_new_data(gpu):
    inputs, other = Case("noise", VIDEO).inputs(), video()
    sparse_attention(*inputs[:3])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = sparse_attention(*inputs[:3])
    for tensor, new in zip(inputs[:3], other[:3], strict=True):
        tensor.copy_(new)
    graph.replay()
    assert torch.equal(out, sparse_attention(*other[:3]))


def test_torch_compile_takes_it_whole(gpu):
    q, k, v, _ = video()
    compiled = torch.compile(lambda q, k, v: sparse_attention(q, k, v, tolerance=0.05) * 2, fullgraph=True)
    assert torch.equal(compiled(q, k, v), sparse_attention(q, k, v, tolerance=0.05) * 2)


def test_the_installs_checks_pass_and_catch_a_kernel_that_skips_too_much(family, monkeypatch):
    checks = probe.checks(family, "bfloat16")
    assert [check.name for check in checks if not check.measure_error() <= check.limit] == []

    def careless(q, k, v, **options):
        return attention(q, k[:, :, :2048], v[:, :, :2048], family=family)

    monkeypatch.setattr(probe, "sparse_attention", careless)
    assert [check.name for check in checks if check.measure_error() <= check.limit] == []
