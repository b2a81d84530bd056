import dataclasses

import numpy as np
import pytest
import torch
from commands import QUICK, assert_refused, assert_succeeded, evaluate, read_json, train
from problems import HEATER, PENDULUM, SWING_UP, WEAK_PENDULUM, heater_model, leaky_tank, weak_pendulum_model

import lmgtorch as lmg

TANK = leaky_tank()
ALPHA = 0.5
GAIN = 0.25 / 0.2 * TANK.riccati(ALPHA)[0].item()  # Eq. 12 on the Riccati solution
STEPS = lmg.Trial(steps=40, episodes=1)


@dataclasses.dataclass
class Tank(lmg.plants.Simulator):
    keep: float = 0.95
    parts: int = 5

    def dynamics(self, x, u):
        return self.keep * x + sum(0.05 * u / self.parts for _ in range(self.parts))

    def start(self, episodes, generator):
        return torch.full((episodes, 1), 0.5)


@pytest.fixture(scope="module")
def controller():
    return lmg.solve(TANK.task, TANK.model, ALPHA)


@pytest.mark.parametrize(("gain", "delay", "adversary"), [(0.4, 0, 0), (1, 3, 0), (1, 0, 1), (2, 2, 0.5)])
def test_gain_delay_and_adversary_follow_their_recursion(controller, gain, delay, adversary):
    vary = {"actuator_gain": gain, "action_delay": delay, "adversary": adversary}
    (outcome,) = lmg.evaluate(controller, TANK.task, Tank(), STEPS, vary=vary)
    path = [0.5]
    for step in range(STEPS.steps):
        command, push = -GAIN * path[max(step - delay, 0)], adversary * ALPHA * GAIN * path[-1]
        path.append(0.95 * path[-1] + 0.05 * gain * (command + push))
    assert outcome.trajectories[0].states[:, 0].tolist() == pytest.approx(path, abs=2e-4)


def test_sensor_noise_reaches_the_controller_and_not_the_state(controller):
    trial = lmg.Trial(steps=1, episodes=2000, start={"x0": 0})
    (outcome,) = lmg.evaluate(controller, TANK.task, Tank(), trial, vary={"sensor_noise": 0.01})
    assert outcome.cost.mean == 0
    assert outcome.control_effort.mean == pytest.approx(0.05 * (GAIN * 0.01 * 6) ** 2, rel=0.1)


def test_plants_side_by_side_give_what_each_gives_alone(exact_controller):
    trial, plant = dataclasses.replace(SWING_UP, episodes=10, steps=400), lmg.plants.PaperPendulum()
    vary = {"mass": [1, 9], "sensor_noise": [0, 0.01], "action_delay": [0, 40]}
    for outcome in lmg.evaluate(exact_controller(0.75), PENDULUM, plant, trial, vary=vary):
        (alone,) = lmg.evaluate(exact_controller(0.75), PENDULUM, plant, trial, vary=outcome.parameters)
        assert outcome.cost == pytest.approx(alone.cost)
        assert outcome.success_rate == alone.success_rate


def test_an_environment_never_gets_more_than_its_limits():
    plant = lmg.plants.Gymnasium(WEAK_PENDULUM, "Pendulum-v1", {"theta": {"cos": 0, "sin": 1}, "omega": 2})
    plant = plant.varied({"max_torque": 100})
    start = plant.reset(1, 0)
    reached = plant.step(torch.tensor([[50.0]]).double(), torch.tensor([True])).state
    torch.testing.assert_close(reached, weak_pendulum_model(start, torch.tensor([[2.0]])), atol=1e-5, rtol=0)


def test_a_plants_own_parameter_keeps_its_name(controller):
    class Own(Tank):
        actuator_gain = 7.0

        def dynamics(self, x, u):
            return self.actuator_gain * x

    (outcome,) = lmg.evaluate(controller, TANK.task, Own(), STEPS, vary={"actuator_gain": 0.5})
    assert outcome.trajectories[0].states[1].item() == 0.25


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"gian": 2}, "it has keep, parts, actuator_gain, action_delay, sensor_noise, push, adversary"),
        ({"action_delay": 0.5}, "whole number"),
        ({"sensor_noise": -1}, "negative"),
    ],
)
def test_a_bad_imperfection_is_named(controller, vary, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.robustness(controller, TANK.task, Tank(), STEPS, vary=vary)


def test_the_working_range_ends_where_the_loop_becomes_unstable(controller):
    trial = lmg.Trial(steps=600, episodes=1, success=lambda x: x[..., 0].abs() < 0.01, hold=10)
    edge = 1 + 0.05 * GAIN
    vary = {"keep": [-2, 0.5, edge - 0.02, edge + 0.02, 0.9], "actuator_gain": [-30, 0]}
    found = lmg.robustness(controller, TANK.task, Tank(), trial, vary=vary)
    assert found["keep"].works == (0.5, edge - 0.02)
    assert found["keep"].values == sorted([*vary["keep"], 0.95])
    assert found["actuator_gain"].works == (0, 1)
    assert list(found) == ["keep", "actuator_gain", "action_delay", "sensor_noise", "adversary"]


def test_without_a_rule_for_success_the_cost_may_double(controller):
    found = lmg.robustness(controller, TANK.task, Tank(), STEPS)

    def cost(keep):
        return ((keep - 0.05 * GAIN) ** (2 * np.arange(STEPS.steps))).sum()

    kept = [keep for keep in found["keep"].values if cost(keep) <= 2 * cost(0.95)]
    assert found["keep"].works == (kept[0], kept[-1]) != (found["keep"].values[0], found["keep"].values[-1])
    assert found["parts"].values == [5, 7, 10]  # 2.5 and 3.5 parts are left out


def test_a_model_can_stand_in_for_the_plant():
    controller, trial = lmg.solve(HEATER, heater_model, 0.9), lmg.Trial(steps=300, episodes=1)
    found = lmg.robustness(controller, HEATER, lmg.plants.StandIn(HEATER, heater_model, [[15]]), trial)
    assert list(found) == ["actuator_gain", "action_delay", "sensor_noise", "adversary"]
    weakest = found["actuator_gain"].scores[0]  # a quarter of the heat reaches 20 degrees at most
    assert weakest.mean("steady_state_error/temperature") > 1
    assert found["actuator_gain"].works[0] > 0.25


def test_the_command_reports_robustness(tmp_path):
    assert_succeeded(train(tmp_path / "run", *QUICK, "task.trial.steps=300", "pictures=false", "vary={mass:[1,2]}"))
    assert len(read_json(tmp_path / "run/metrics.json")["evaluation"]) == 2
    result = evaluate(tmp_path / "run", tmp_path / "out", "robustness=true", "vary={mass:[1.2,40]}")
    assert_succeeded(result)
    found = read_json(tmp_path / "out/metrics.json")["robustness"]
    assert found["mass"]["works"] == [1, 1.2]
    assert found["adversary"]["evaluation"][-1]["cost"]["mean"] > found["adversary"]["evaluation"][0]["cost"]["mean"]
    assert "1 to 1.2" in result.out
    assert "Green is where the controller works" in (tmp_path / "out/report.html").read_text("utf-8")
    assert_refused(train(tmp_path / "bad", "vary={weight:[2]}"), "it has mass, length")


def test_the_grid_worlds_adversary_is_the_joint_chain(tmp_path):
    assert_succeeded(train(tmp_path / "run", "task=gridworld", "alpha=1", "pictures=false"))
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "out", "robustness=true"))
    found = read_json(tmp_path / "out/metrics.json")["robustness"]
    # At α = 1 the adversary undoes all control, and the cost is the random walk's, which is v.
    assert found["adversary"]["evaluation"][-1]["cost"] == pytest.approx(24298.349111)
    assert found["certainty"]["works"] == [0.9, 1]


def test_a_plant_that_works_in_place_shares_nothing_with_its_twins(controller):
    class InPlace(lmg.plants.Plant):
        keep = 0.95

        def reset(self, episodes, seed, start=None):
            self.x = start
            return self.x

        def step(self, action, running):
            self.x *= self.keep
            return lmg.plants.Step(self.x)

    trial = lmg.Trial(steps=1, episodes=1, start={"x0": 1})
    outcomes = lmg.evaluate(controller, TANK.task, InPlace(), trial, vary={"keep": [0.5, 0.25]})
    assert [outcome.trajectories[0].states[:, 0].tolist() for outcome in outcomes] == [[1, 0.5], [1, 0.25]]


def test_a_cost_that_ends_at_the_ranges_is_taken_at_their_edge(controller):
    task = dataclasses.replace(TANK.task, cost=lambda x: 4 - (9 - x[..., 0] ** 2).sqrt())
    trial = lmg.Trial(steps=2, episodes=1, start={"x0": 5})
    assert lmg.evaluate(controller, task, Tank(keep=2), trial)[0].cost.mean == 8


def test_a_plant_with_choices_gets_no_other_action_unasked():
    class Relay(Tank):
        def dynamics(self, x, u):
            assert ((u == 0) | (u == 1)).all()
            return heater_model(x, u)

    task = dataclasses.replace(HEATER, action=lmg.Space(heat=lmg.Choice(0, 1)))
    trial = lmg.Trial(steps=100, episodes=1, start={"temperature": 20})
    found = lmg.robustness(lmg.solve(task, heater_model, 0.9), task, Relay(), trial, vary={"keep": 1})
    assert list(found) == ["keep", "action_delay", "sensor_noise", "adversary"]
