import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lmgtorch import InputError
from lmgtorch.game import Game

ALPHAS = [0, 0.5, 0.99, 1 - 1e-6, 1 - 1e-9, 1 - 1e-15, 1]


@given(
    pairs=st.lists(st.tuples(st.floats(0, 1), st.floats(-60, 0)), min_size=1, max_size=8),
    scale=st.sampled_from([1e-6, 1, 1e3, 1e6]),
    alpha=st.sampled_from(ALPHAS),
    temperature=st.sampled_from([0.001, 1, 50]),
)
def test_soft_expectation_matches_high_precision(pairs, scale, alpha, temperature):
    outcomes, logits = torch.tensor(pairs, dtype=torch.float64).T
    outcomes = outcomes * scale
    with mpmath.workdps(80):
        weights = [mpmath.exp(logit) for logit in logits.tolist()]
        terms = [(weight / sum(weights), mpmath.mpf(y)) for weight, y in zip(weights, outcomes.tolist(), strict=True)]
        exponent = (mpmath.mpf(alpha) - 1) / temperature
        if alpha == 1:
            expected = sum(weight * y for weight, y in terms)
        else:
            expected = mpmath.log(sum(weight * mpmath.exp(exponent * y) for weight, y in terms)) / exponent
    result = Game(alpha, temperature).soft_expectation(outcomes, logits.log_softmax(0))
    assert float(result) == pytest.approx(float(expected), abs=1e-13 * scale)


@pytest.mark.parametrize("alpha", ALPHAS)
def test_joint_tilt_is_the_derivative_of_the_soft_expectation(alpha):
    outcomes = torch.tensor([0.3, 2.0, -1.0], dtype=torch.float64, requires_grad=True)
    log_weights, game = torch.tensor([0.2, 0.5, 0.3], dtype=torch.float64).log(), Game(alpha, 2.0)
    (derivative,) = torch.autograd.grad(game.soft_expectation(outcomes, log_weights), outcomes)
    torch.testing.assert_close(game.joint_tilt(outcomes, log_weights), derivative)


@pytest.mark.parametrize("alpha", [-0.01, 1.01, float("nan"), "auto", None, True])
def test_alpha_outside_the_unit_interval_is_refused(alpha):
    with pytest.raises(InputError, match="alpha must"):
        Game(alpha)
