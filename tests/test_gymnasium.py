import dataclasses

import gymnasium
import numpy as np
import pytest
import torch
from commands import assert_refused, assert_succeeded, evaluate, read_json, train
from gymnasium import spaces
from problems import HEATER, WEAK_PENDULUM, weak_pendulum_model

import lmgtorch as lmg
from lmgtorch.control.estimator import RateFilter
from lmgtorch.control.feedback import Feedback
from lmgtorch.plants.variations import scaled_parameters

ANGLE = {"theta": {"cos": 0, "sin": 1}, "omega": 2}


class Corridor(gymnasium.Env):
    """Walks left or right, ends at either wall, counts its steps, and reuses its observation's memory."""

    steps_taken = 0

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Box(-2, 2, (1,))
        self.action_space = action_space or spaces.Discrete(3, start=5)
        self.stride, self.position = 0.1, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[0], self.over = self.np_random.uniform(-0.5, 0.5), False
        return self.position, {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.over
        Corridor.steps_taken += 1
        self.position += self.stride * (action - 6)
        self.over = bool(abs(self.position[0]) > 1)
        return self.position, -1.0, self.over, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=30)
CORRIDOR = lmg.Task(
    state=lmg.Space(position=lmg.Range(-1.5, 1.5)),
    action=lmg.Space(move=lmg.Choice(-1, 0, 1)),
    dt=1,
    cost=lambda x: 1 + 0 * x[..., 0],
    goal=lambda x: x[..., 0] > 1,
)


def test_observations_become_angles_and_follow_the_documented_physics():
    plant = lmg.plants.Gymnasium(WEAK_PENDULUM, "Pendulum-v1", ANGLE)
    data = lmg.collect(WEAK_PENDULUM, plant, 450, episode_steps=1000)
    assert data.episode.bincount().tolist() == [200, 200, 50]
    assert WEAK_PENDULUM.state.wrap(weak_pendulum_model(data.state, data.action) - data.next_state).abs().max() < 1e-5


@pytest.mark.parametrize("rounds", [1, 3])
def test_every_real_step_is_counted_and_none_spans_an_episodes_end(rounds):
    plant, Corridor.steps_taken = lmg.plants.Gymnasium(CORRIDOR, "Corridor-v0"), 0
    learned = lmg.learn(CORRIDOR, plant, lmg.dynamics.Linear(CORRIDOR), 503, rounds=rounds, episode_steps=100)
    data = learned.data
    assert (Corridor.steps_taken, len(data), learned.random_rounds) == (503, 503, 1)
    torch.testing.assert_close(data.next_state, data.state + 0.1 * data.action, atol=1e-6, rtol=0)
    assert data.state.abs().max() <= 1 < data.next_state.abs().max()
    assert (data.action[-150:].mean() > 0.6) == (rounds > 1)  # the controller heads for the goal


def test_act_speaks_a_discrete_environments_terms(tmp_path):
    plant = lmg.plants.Gymnasium(CORRIDOR, "Corridor-v0")
    controller = lmg.solve(CORRIDOR, lmg.dynamics.Linear(CORRIDOR).fit(lmg.collect(CORRIDOR, plant, 200)))
    with pytest.raises(lmg.InputError, match="trained on a Gymnasium task"):
        controller.act([0.0])
    controller.translation = plant.translation
    controller.save(tmp_path / "controller")
    action = lmg.load(tmp_path / "controller").act(np.zeros(1, np.float32))
    assert action == 7
    assert Corridor().action_space.contains(action)
    slow, fast = lmg.evaluate(
        controller, CORRIDOR, plant, lmg.Trial(steps=50, episodes=30), vary={"stride": [0.01, 0.2]}
    )
    assert (slow.success_rate.mean, slow.episode_return.mean) == (0, -30)  # the environment's own time limit
    assert (fast.success_rate.mean, fast.episode_return.mean) == (1, pytest.approx(-fast.arrival_time.mean))


def test_an_episode_that_the_environment_terminates_has_failed_and_pays_for_it():
    task = dataclasses.replace(CORRIDOR, goal=None, cost=lambda x: 1 + (x[..., 0] - 1.4) ** 2)
    controller = lmg.solve(task, lambda x, u: x + 0.1 * u)  # it knows of no wall
    trial = lmg.Trial(steps=30, episodes=10, hold=3, success=lambda x: x[..., 0] > 0)
    (outcome,) = lmg.evaluate(controller, task, lmg.plants.Gymnasium(task, "Corridor-v0"), trial)
    assert outcome.success_rate.mean == 0
    assert outcome.cost.mean > 30


@pytest.mark.parametrize(
    ("task", "name", "options", "message"),
    [
        (CORRIDOR, "FrozenLake-v1", {}, "unsupported observation space, a Discrete"),
        (
            CORRIDOR,
            "Corridor-v0",
            {"arguments": {"observation_space": spaces.Box(0, 1, (4, 4))}},
            "unsupported observation",
        ),
        (CORRIDOR, "Corridor-v0", {"arguments": {"action_space": spaces.MultiBinary(2)}}, "unsupported action space"),
        (HEATER, "Corridor-v0", {}, "one choice of 3 values"),
        (CORRIDOR, "Corridor-v0", {"attributes": {"pace": 1}}, "no parameter 'pace'.*stride"),
        (CORRIDOR, "Nowhere-v0", {}, "cannot make the Gymnasium environment"),
        (WEAK_PENDULUM, "Pendulum-v1", {}, "where each of theta, omega lies among the 3"),
        (WEAK_PENDULUM, "Pendulum-v1", {"observation": {**ANGLE, "omega": 3}}, "only 3 numbers"),
        (
            dataclasses.replace(WEAK_PENDULUM, action=lmg.Space(u=lmg.Range(-3, 3))),
            "Pendulum-v1",
            {"observation": ANGLE},
            "do not fit",
        ),
    ],
)
def test_an_environment_that_does_not_fit_is_named(task, name, options, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.plants.Gymnasium(task, name, **options)


def returns(folder):
    return [outcome["episode_return"]["mean"] for outcome in read_json(folder / "metrics.json")["evaluation"]]


def test_a_hundred_steps_swing_the_pendulum_up_by_the_environments_own_account(tmp_path):
    assert_succeeded(train(tmp_path, "task=gym_pendulum", "data.steps=100", "alpha=0", "seed=11"))
    controller, environment, total = lmg.load(tmp_path), gymnasium.make("Pendulum-v1"), 0
    for seed in range(100):
        observation, _ = environment.reset(seed=seed)
        for _ in range(200):
            observation, reward, *_ = environment.step(controller.act(observation))
            total += reward
    assert total / 100 > -138
    assert returns(tmp_path) == pytest.approx([total / 100], abs=0.2)
    with pytest.raises(lmg.InputError, match="non-finite"):
        controller.act([np.inf, 0, 0])


def test_a_robust_pendulum_bears_twice_the_mass(tmp_path):
    assert_succeeded(train(tmp_path / "run", "task=gym_pendulum", "data.steps=200", "alpha=0.95", "seed=12"))
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "out", "vary={m:[1,2]}"))
    nominal, heavy = returns(tmp_path / "out")
    assert nominal > -140
    assert -235 < heavy < -222  # nothing known does better than −222.5

    record = tmp_path / "run/run.json"
    record.write_text(record.read_text().replace("Pendulum-v1", "this:Pendulum-v1"))
    assert_refused(evaluate(tmp_path / "run", tmp_path / "other"), "imports this:Pendulum-v1; if you trust")


def test_the_mountain_car_gets_out(tmp_path):
    assert_succeeded(train(tmp_path, "task=mountain_car", "seed=13", "task.trial.episodes=4", "pictures=false"))
    assert returns(tmp_path)[0] > 97


def test_an_environment_has_no_exact_model(tmp_path):
    assert_refused(train(tmp_path, "task=gym_pendulum", "model=exact"), "no equations")


class Pad(gymnasium.Env):
    """Sinks by a tenth a step from a height of 1. At the ground it ends with the given reward."""

    def __init__(self, last_reward=100, reward=-0.5):
        self.observation_space, self.action_space = spaces.Box(-2, 2, (1,)), spaces.Discrete(3)
        self._rewards = reward, last_reward

    def reset(self, *, seed=None, options=None):
        self._tenths = 10
        return np.ones(1, np.float32), {}

    def step(self, action):
        self._tenths -= 1
        return np.float32([self._tenths / 10]), self._rewards[not self._tenths], not self._tenths, False, {}


gymnasium.register("Pad-v0", Pad)
CARTPOLE = lmg.Task(
    state=lmg.Space(**{name: lmg.Range(-5, 5) for name in ("x", "v", "theta", "omega")}),
    action=lmg.Space(push=lmg.Choice(-1, 1)),
    dt=0.02,
    cost=lambda x: x[..., 2] ** 2,
)


class Constant:
    def __init__(self, task):
        self.system = task.system

    def start(self):
        return Feedback(self.system, lambda x: torch.ones_like(x[:, :1]), RateFilter(self.system, None, []), None)


@pytest.mark.parametrize("hold", [0, 20])
@pytest.mark.parametrize(
    ("reward", "last_reward", "succeeds"), [(-0.5, 100, 1), (-0.5, -100, 0), (-1, 0, 1), (1, 1, 0)]
)
def test_a_landing_succeeds_a_crash_fails_and_the_return_is_whole(hold, reward, last_reward, succeeds):
    task = dataclasses.replace(CORRIDOR, goal=None, cost=lambda x: x[..., 0] ** 2)
    plant = lmg.plants.Gymnasium(task, "Pad-v0", arguments={"reward": reward, "last_reward": last_reward})
    trial = lmg.Trial(steps=50, episodes=2, hold=hold, success=lambda x: x[..., 0] < 0.35)
    (outcome,) = lmg.evaluate(Constant(task), task, plant, trial)
    assert (outcome.success_rate.mean, outcome.episode_return.mean) == (succeeds, 9 * reward + last_reward)


def test_a_pole_that_starts_upright_and_falls_is_no_success():
    trial = lmg.Trial(steps=100, episodes=5, success=lambda x: x[..., 2].abs() < 0.2)
    (outcome,) = lmg.evaluate(Constant(CARTPOLE), CARTPOLE, lmg.plants.Gymnasium(CARTPOLE, "CartPole-v1"), trial)
    assert outcome.success_rate.mean == 0
    assert 8 <= outcome.episode_return.mean <= 11
    assert outcome.cost.mean > 1


def test_only_what_moves_an_environment_is_varied_and_its_dt_must_be_the_tasks():
    plant = lmg.plants.Gymnasium(CARTPOLE, "CartPole-v1")
    with pytest.raises(lmg.InputError, match=r"no parameter 'masscart'.*total_mass"):
        lmg.evaluate(Constant(CARTPOLE), CARTPOLE, plant, lmg.Trial(steps=5), vary={"masscart": [2]})
    varied = scaled_parameters(plant, CARTPOLE, [0.5, 2])
    assert {*varied} == {"gravity", "masspole", "total_mass", "length", "polemass_length", "force_mag", "tau"}
    with pytest.raises(lmg.InputError, match=r"takes 0\.02 s, but the task's dt is 0\.2"):
        lmg.plants.Gymnasium(dataclasses.replace(CARTPOLE, dt=0.2), "CartPole-v1")


def test_predict_drives_a_vector_environment_and_keeps_a_slew_limit():
    task = dataclasses.replace(WEAK_PENDULUM, action=lmg.Space(torque=lmg.Range(-2, 2, slew=20)))
    controller = lmg.solve(task, weak_pendulum_model, resolution=(48, 49))
    controller.translation = lmg.plants.Gymnasium(task, "Pendulum-v1", ANGLE).translation
    environments, state, actions = gymnasium.make_vec("Pendulum-v1", 3, "sync"), None, []
    observation, _ = environments.reset(seed=0)
    for step in range(150):
        action, state = controller.predict(observation, state, np.full(3, step == 0))
        observation, reward, *_ = environments.step(action)
        actions.append(action)
    assert reward.min() > -0.01
    assert np.abs(np.diff(actions, axis=0)).max() == pytest.approx(1, abs=1e-5)


def test_a_controller_no_better_than_doing_nothing_is_remarked_on(tmp_path):
    arguments = "task=gym_pendulum", "solver.resolution=[32,33]", "task.trial.episodes=4", "pictures=false"
    assert "hardly better" not in train(tmp_path / "run", *arguments).out
    assert (
        "hardly better than doing nothing"
        in evaluate(tmp_path / "run", tmp_path / "out", "vary={actuator_gain:[0]}").out
    )
    metrics = read_json(tmp_path / "out/metrics.json")
    assert metrics["baseline"]["episode_return"] == metrics["evaluation"][0]["episode_return"]
