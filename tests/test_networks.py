"""The pieces of the neural solver, each against an independent calculation."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import lmgtorch as lmg
from lmgtorch.game import Game
from lmgtorch.networks.categorical import Categorical
from lmgtorch.networks.features import Features
from lmgtorch.networks.normal import Normal
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.networks.soap import Soap
from lmgtorch.networks.truncated_normal import TruncatedNormal, tilt_with_mean

SHAPES = [(0.0, 0.3), (0.9, 0.05), (-1.2, 0.05), (4.0, 0.7), (-30.0, 15.0), (1.5, 0.05)]


def both(peak, deviation):
    ours = TruncatedNormal(*(torch.tensor([each], dtype=torch.float64) for each in (peak, deviation)))
    return ours, stats.truncnorm((-1 - peak) / deviation, (1 - peak) / deviation, peak, deviation)


@pytest.mark.parametrize(("peak", "deviation"), SHAPES)
def test_samples_have_the_right_quantiles(peak, deviation):
    ours, theirs = both(peak, deviation)
    levels = torch.linspace(0.001, 0.999, 99, dtype=torch.float64)
    np.testing.assert_allclose(ours.sample(levels).sort().values, theirs.ppf(levels), atol=1e-8)


@pytest.mark.parametrize("tilt", [0.0, -2.5])
@pytest.mark.parametrize(("peak", "deviation"), SHAPES)
def test_the_divergence_is_that_from_the_tilted_baseline(peak, deviation, tilt):
    ours, theirs = both(peak, deviation)
    log_normaliser = math.log(integrate.quad(lambda u: math.exp(tilt * u), -1, 1)[0])
    expected = -theirs.entropy() - tilt * theirs.mean() + log_normaliser
    assert float(ours.divergence(torch.tensor([tilt], dtype=torch.float64))) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("alpha", [0, 0.75, 0.99])
@pytest.mark.parametrize(("peak", "deviation"), SHAPES)
def test_the_softened_mean_is_eq_9_wherever_the_controller_is_eq_8(peak, deviation, alpha):
    (controller, _), game, tilt = both(peak, deviation), Game(alpha, 0.3), torch.tensor([0.1], dtype=torch.float64)
    tilt = tilt * (1 if deviation > 1 else 15)
    u = torch.linspace(-1, 1, 200_001, dtype=torch.float64)
    outcomes = game.temperature * (0.5 * ((u - peak) / deviation) ** 2 + tilt * u)
    assert float(controller.mean()) == pytest.approx(float(game.control_tilt(outcomes, tilt * u) @ u), abs=1e-3)
    expected = float(game.joint_tilt(outcomes, tilt * u) @ u)
    assert float(controller.softened(alpha, tilt).mean()) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("alpha", [0, 0.75, 0.999])
@pytest.mark.parametrize("tilt", [0, -3, 50])
def test_every_output_of_a_network_gives_a_finite_chain_and_gradient(alpha, tilt):
    line, tilt = torch.linspace(-6, 6, 25, dtype=torch.float64), torch.tensor([tilt], dtype=torch.float64)
    outputs = torch.cartesian_prod(line, line).requires_grad_()
    chain = TruncatedNormal.from_outputs(outputs).softened(alpha, tilt)
    actions = chain.sample(line.new_tensor([1e-4, 1 - 1e-4])[:, None, None])
    assert actions.abs().max() <= 1
    assert torch.autograd.grad(actions.sum() + chain.divergence(tilt).sum(), outputs)[0].isfinite().all()


@pytest.mark.parametrize("mean", [0, 1e-5, -0.3, 0.95])
def test_the_tilt_gives_the_baseline_its_mean(mean):
    u = torch.linspace(-1, 1, 200_001, dtype=torch.float64)
    assert float((tilt_with_mean(mean) * u).softmax(0) @ u) == pytest.approx(mean, abs=2e-5)


@pytest.mark.parametrize("alpha", [0, 0.75, 0.99])
def test_a_normal_chain_is_eq_9_and_has_its_divergence(alpha):
    game, u = Game(alpha, 0.3), torch.linspace(-10, 10, 20_001, dtype=torch.float64)
    baseline = (-0.5 * u**2).log_softmax(0)
    outcomes = game.temperature * (0.5 * ((u - 1.5) / 0.4) ** 2 - 0.5 * u**2)
    shares, chain = (
        game.joint_tilt(outcomes, baseline),
        Normal(u.new_tensor([1.5]), u.new_tensor([0.4])).softened(alpha, u),
    )
    assert float(chain.mean()) == pytest.approx(float(shares @ u))
    assert float(chain.divergence(u)) == pytest.approx(float(torch.xlogy(shares, shares).sum() - shares @ baseline))


def test_the_gradient_of_a_sampled_choice_is_exact_on_average_for_a_quadratic_cost():
    logits = torch.tensor([0.3, -0.5, 0.8], dtype=torch.float64, requires_grad=True)
    values, levels = logits.new_tensor([-2, 0.5, 3]), (torch.arange(100_000)[:, None] + 0.5) / 100_000
    weights = Categorical(logits.log_softmax(0).expand(len(levels), -1)).sample(levels)
    assert set(weights.flatten().tolist()) == {0, 1}
    sampled, expected = (weights @ values - 1).square().mean(), logits.softmax(0) @ (values - 1).square()
    torch.testing.assert_close(*(torch.autograd.grad(each, logits) for each in (sampled, expected)), atol=1e-3, rtol=0)


def test_the_local_laws_features_have_no_seam():
    space, centre = lmg.Space(angle=lmg.Angle(), speed=lmg.Range(-1, 1)), torch.zeros(2, dtype=torch.float64)
    features = Features(space, centre, torch.ones(1, 2).double(), torch.eye(2).double())
    torch.testing.assert_close(*features(centre.new_tensor([[math.pi - 1e-9, 0.5], [1e-9 - math.pi, 0.5]])))


def test_the_features_have_no_seam_and_ignore_whole_turns():
    space = lmg.Space(speed=lmg.Range(2, 6), angle=lmg.Angle())
    features = Features(space, torch.tensor([3.0, 1.0], dtype=torch.float64))
    x = torch.tensor([[5.0, 1.5], [5.0, 1.5 + 2 * math.tau]], dtype=torch.float64)
    np.testing.assert_allclose(features(x), [[1, math.sin(0.5), math.cos(0.5)]] * 2)


def test_soap_solves_least_squares_whose_inputs_are_nearly_collinear():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(200, 1, generator=generator) + 0.02 * torch.randn(200, 4, generator=generator)
    truth = torch.tensor([[1.0, -1.0, 0.5, 0.0]])
    network = Perceptron([4, 1], torch.zeros(5)).requires_grad_()
    optimiser = Soap(network.layers)
    for step in range(400):
        optimiser.descend((network(inputs) - inputs @ truth.T).square().mean(), 0.03 * (1 - step / 400))
    torch.testing.assert_close(network.layers[0][0].detach(), truth, atol=0.01, rtol=0)
