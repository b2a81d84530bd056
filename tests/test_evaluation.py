import dataclasses

import numpy as np
import pytest
import torch
from problems import HEATER, PENDULUM, SWING_UP, Tank, heater_model, leaky_tank
from scipy import stats

import lmgtorch as lmg
from lmgtorch.evaluation.intervals import mean_of, rate_of

TANK = leaky_tank()


def test_metrics_match_the_closed_form_of_a_linear_loop():
    controller = lmg.solve(TANK.task, TANK.model, 0.5)
    trial = lmg.Trial(success=lambda x: x[..., 0].abs() < 0.1, steps=2000, episodes=3)
    settles, explodes = lmg.evaluate(controller, TANK.task, Tank(), trial, vary={"keep": [0.95, 3]})
    gain = 0.25 / 0.2 * TANK.riccati(0.5)[0].item()
    path = (0.95 - 0.05 * gain) ** np.arange(100)
    path = path[path >= 0.1]
    expected = [1, 0.05 * len(path), 0.05 * (path**2).sum(), 0.05 * ((gain * path) ** 2).sum()]
    assert [metric.mean for metric in settles.scores.metrics.values()] == pytest.approx(expected, rel=1e-3)
    assert (explodes.success_rate.mean, explodes.arrival_time) == (0, None)
    assert 1900 * 0.05 * 2000**2 < explodes.cost.mean < np.inf  # it pays for the steps that it missed


def test_arrival_times_match_the_table_as_the_mass_grows(exact_controller):
    plant, trial = lmg.plants.PaperPendulum(), SWING_UP
    outcomes = lmg.evaluate(exact_controller(0.75), PENDULUM, plant, trial, vary={"mass": np.array([1, 1.5, 2, 2.5])})
    assert [outcome.arrival_time.mean for outcome in outcomes] == pytest.approx([1.25, 1.30, 1.37, 1.44], rel=0.02)
    assert plant.mass == 1


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"weight": [1]}, "no parameter 'weight'.*mass, length"),
        ({"mass": []}, "no value"),
        ({"mass": ["a"]}, "finite"),
        ({"mass": [1, -1]}, "positive"),
        ([1], "maps"),
    ],
)
def test_a_bad_variation_is_named(exact_controller, vary, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.evaluate(exact_controller(0.75), PENDULUM, lmg.plants.PaperPendulum(), SWING_UP, vary=vary)


@pytest.mark.parametrize("successes", [0, 7, 50])
def test_the_interval_of_a_rate_is_wilsons(successes):
    expected = stats.binomtest(successes, 50).proportion_ci(method="wilson")
    assert rate_of(torch.arange(50) < successes) == pytest.approx((successes / 50, *expected))


def test_the_interval_of_a_mean_is_students():
    samples = np.random.default_rng(0).normal(size=8)
    assert mean_of(torch.tensor(samples)) == pytest.approx(
        (samples.mean(), *stats.ttest_1samp(samples, 0).confidence_interval())
    )


def test_holding_offset_and_trespass_match_the_closed_form():
    class Leaky(lmg.plants.Simulator):
        def __init__(self, inflow):
            self.inflow, self._step = inflow, torch.tensor(inflow)  # derived, so varying must construct again

        def dynamics(self, x, u):
            return TANK.model(x, u) + self._step

        def start(self, episodes, generator):
            return torch.zeros(episodes, 1)

    controller = lmg.solve(TANK.task, TANK.model, 0.5)
    pull = 0.05 + 0.05 * 0.25 / 0.2 * TANK.riccati(0.5)[0].item()
    trial = lmg.Trial(steps=400, episodes=2, hold=50, start={"x0": -1}, success=lambda x: x[..., 0].abs() < 0.2)
    (settles,) = lmg.evaluate(controller, TANK.task, Leaky(0.1 * pull), trial)
    (passes_through,) = lmg.evaluate(controller, TANK.task, Leaky(0), trial, vary={"inflow": 0.5 * pull})
    assert [run.steady_state_error["x0"].mean for run in (settles, passes_through)] == pytest.approx(
        [0.1, 0.5], rel=1e-3
    )
    assert (settles.success_rate.mean, passes_through.success_rate.mean) == (1, 0)
    assert settles.arrival_time.mean == pytest.approx(0.05 * np.ceil(np.log(0.3 / 1.1) / np.log(1 - pull)))


def test_entering_a_forbidden_state_is_counted_and_fails_the_episode():
    class Heater(lmg.plants.Simulator):
        dynamics, start = staticmethod(heater_model), None

    task = dataclasses.replace(HEATER, forbidden=lambda x: (x[..., 0] - 15).abs() < 1)
    trial = lmg.Trial(
        steps=300, episodes=400, start={"temperature": [12, 28]}, success=lambda x: (x[..., 0] - 21).abs() < 0.2
    )
    (outcome,) = lmg.evaluate(lmg.solve(HEATER, heater_model), task, Heater(), trial)
    assert outcome.forbidden_rate.low < 0.25 < outcome.forbidden_rate.high  # those that start below 16
    assert outcome.success_rate.mean == pytest.approx(1 - outcome.forbidden_rate.mean)
