"""The forecast and its repair, on flows whose answer is known."""

import itertools
import math

import pytest
import torch

from sageup_node.dial import forecast
from sageup_node.dial.budget import Allowance
from sageup_node.dial.forecast import Forecaster, Step

SIGMAS = torch.linspace(1, 0, 31).tolist()
NOISE = torch.randn(1, 1, 400, generator=torch.Generator().manual_seed(0))


def curved(x, sigma):
    return x - sigma * NOISE * (1 + sigma**2)


def euler(model, allowed_error, *, repairs=True, mask=None, parts=(), last_is_real=False, sigmas=SIGMAS):
    forecaster, x = Forecaster(is_flow=True, parts=parts), NOISE
    for sigma, after in itertools.pairwise(sigmas):
        step = Step(x, sigma, after, allowed_error, is_before_change=last_is_real and not after, mask=mask)
        velocity = (x - forecaster.denoise(step, lambda latent, sigma=sigma: model(latent, sigma))) / sigma
        x = x + (after - sigma) * velocity * (1 if mask is None else mask)
    offset = forecaster.offset()
    return x + offset if repairs and offset is not None else x, forecaster.skipped


def test_the_repair_takes_most_of_the_error_away():
    right, none = euler(curved, 0)
    repaired, skipped = euler(curved, 0.02, last_is_real=True)
    unrepaired, _ = euler(curved, 0.02, last_is_real=True, repairs=False)
    assert none == 0 and skipped >= 15
    assert 2 * (repaired - right).norm() < (unrepaired - right).norm()


def test_the_repair_leaves_what_a_mask_keeps():
    mask = (torch.arange(400) < 100).float().view(1, 1, -1)
    made, skipped = euler(curved, 0.02, mask=mask)
    assert torch.equal(made[..., 100:], NOISE[..., 100:])
    assert skipped == pytest.approx(euler(curved, 0.02)[1], abs=1)  # a small mask does not make its error look small


def test_a_short_sound_counts_as_much_as_its_video():
    def restless_sound(x, sigma):
        return x - sigma * NOISE * (1 + (torch.arange(400) >= 396) * 4 * sigma**3)

    assert euler(restless_sound, 0.02, parts=(396, 4))[1] < euler(restless_sound, 0.02)[1]


def test_nothing_is_forecast_from_nan():
    assert euler(lambda x, sigma: x * torch.nan, 1e9)[1] == 0


@pytest.mark.parametrize("longest", [1, 2, 4])
def test_no_gap_is_longer_than_the_solver_bears(longest):
    forecaster, x, real = Forecaster(is_flow=True), NOISE, []
    for number, (sigma, after) in enumerate(itertools.pairwise(SIGMAS)):
        skipped = forecaster.skipped
        step = Step(x, sigma, after, math.inf, longest_gap=longest)
        denoised = forecaster.denoise(step, lambda latent, sigma=sigma: curved(latent, sigma))
        x = x + (after - sigma) * (x - denoised) / sigma
        real += [number] * (forecaster.skipped == skipped)
    assert max(later - earlier - 1 for earlier, later in itertools.pairwise(real)) == longest


def test_a_second_call_at_the_level_of_a_real_pass_is_never_forecast():
    forecaster, x = Forecaster(is_flow=True), NOISE
    for sigma, after in itertools.pairwise(SIGMAS):
        for _ in range(2):
            denoised = forecaster.denoise(Step(x, sigma, after, 1e-12), lambda latent, at=sigma: curved(latent, at))
        x = x + (after - sigma) * (x - denoised) / sigma
    assert forecaster.skipped == 0


def test_more_steps_and_more_budget_allow_longer_gaps():
    faster, fastest = Allowance("faster", 1.0), Allowance("fastest", 4.0)
    assert [faster.longest_gap(steps, is_euler=False) for steps in (5, 20, 30, 50)] == [1, 1, 2, 4]
    assert [faster.longest_gap(steps, is_euler=True) for steps in (5, 20, 30, 50)] == [1, 2, 4, 7]
    assert [fastest.longest_gap(steps, is_euler=False) for steps in (5, 20, 30, 50)] == [1, 2, 4, 7]


def test_a_model_that_is_no_flow_is_forecast_along_its_own_scale():
    def straight(x, sigma):
        return (x - sigma * NOISE * (1 + math.log1p(sigma) / 10)) / (1 + sigma)

    forecaster, x = Forecaster(is_flow=False), 14 * NOISE
    for sigma, after in itertools.pairwise(torch.logspace(1.15, -1, 30).tolist()):
        denoised = forecaster.denoise(Step(x, sigma, after, 0.02), lambda latent, at=sigma: straight(latent, at))
        assert torch.allclose(denoised, straight(x, sigma), atol=1e-3)
        x = x + (after - sigma) * (x - denoised) / sigma
    assert forecaster.skipped >= 15


def test_the_levers_share_one_budget():
    faster, fastest = Allowance("faster", 1.0), Allowance("fastest", 4.0)
    tolerances = [one.tolerance(is_early=early) for one in (faster, fastest) for early in (True, False)]
    assert tolerances == [0, 0.05, 0.05, 0.12]
    assert Allowance("faster", 1.0, used={"sparse", "int8"}).gap_error(30) < faster.gap_error(30) < faster.gap_error(10)
    assert [Allowance("balanced", budget).position for budget in (0, 0.3, 1, 3)] == [
        *["balanced"] * 2,
        "faster",
        "fastest",
    ]


def test_a_steady_bend_is_partly_foreseen_and_partly_repaired(monkeypatch):
    def parabola(x, sigma):
        return x - sigma * NOISE * (1 + math.log(1.25 - sigma) ** 2)

    def errors():
        runs = [euler(parabola, 0.05, last_is_real=True, repairs=repairs)[0] for repairs in (False, True)]
        return [float((run - euler(parabola, 0)[0]).norm()) for run in runs]

    usual = errors()
    monkeypatch.setattr(forecast, "_LASTING_BEND", 0)
    assert usual == pytest.approx([0.6 * error for error in errors()], rel=0.01)


def test_sigmas_far_above_those_of_a_flow_are_not_forecast():
    x, skipped = euler(lambda x, sigma: x - sigma * NOISE, math.inf, sigmas=torch.linspace(9, 2, 15).tolist())
    assert skipped == 0 and torch.allclose(x, -6 * NOISE, atol=1e-4)
