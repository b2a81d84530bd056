"""A task from an environment's id alone, and the reuse of a run."""

import json
import math
import shutil
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from commands import assert_refused, assert_succeeded, evaluate, read_json, train
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lmgtorch as lmg
from lmgtorch.environments import objective
from lmgtorch.environments.observations import select_state
from lmgtorch.environments.reward import AFTER, BEFORE, JOINT, fit_cost
from lmgtorch.networks.features import Features


class Dial(gymnasium.Env):
    """An angle that the action turns. It also shows a constant and sin 2θ, and pays for being near θ = 1."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    steps_taken, dt = 0, 0.5

    def __init__(self, kind="plain", render_mode=None):
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (4,)), spaces.Box(-1, 1, (1,))
        self._kind, self.render_mode = kind, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._angle = (
            self.np_random.uniform(-3, 3)
            if self._kind not in ("cliff", "pit", "brink")
            else self.np_random.uniform(-0.2, 0.2)
        )
        return self._seen(), {}

    def step(self, action):
        Dial.steps_taken += 1
        self._angle += 0.3 * float(action[0]) + 0.2 * self._angle * (self._kind == "cliff")
        rewards = {"cliff": 1, "noise": self.np_random.normal(), "flat": 0}
        reward = rewards.get(self._kind, math.cos(self._angle - 1) - 1 - 0.05 * float(action[0]) ** 2)
        if self._kind == "pit":  # it drifts into the pit, and only the other end pays
            self._angle = min(max(self._angle, -1), 1) - 0.1
            return self._seen(), float(self._angle > 0.6), abs(self._angle) > 0.6, False, {}
        if self._kind == "brink":  # it pays to be near the edge, and there is noise
            self._angle += self.np_random.normal(0, 0.04) - 0.2 * float(action[0])
            return self._seen(), -10 if self._angle > 1 else self._angle, self._angle > 1, False, {}
        ends = {"cliff": abs(self._angle) > 1, "dice": self.np_random.random() < 0.1}
        return self._seen(), reward, ends.get(self._kind, False), False, {}

    def render(self):
        return np.full((8, 8, 3), round(40 * self._angle) % 256, np.uint8)

    def _seen(self):
        return np.array([7, math.cos(self._angle), math.sin(2 * self._angle), math.sin(self._angle)])


class Odd(gymnasium.Env):
    def __init__(self, kind):
        shapes = {"image": spaces.Box(0, 255, (8, 8, 3)), "dict": spaces.Dict(a=spaces.Box(0, 1))}
        self.observation_space = shapes.get(kind) or spaces.Box(-1, 1, (kind,), seed=0)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0, False, False, {}


gymnasium.register("Dial-v0", Dial, max_episode_steps=30)
gymnasium.register("Odd-v0", Odd, max_episode_steps=30)
gymnasium.register("Absent-v0", "a_package_that_is_absent:Env")
DIAL = ("task=gymnasium", "task.plant.id=Dial-v0", "task.trial.episodes=10")
QUICK = (*DIAL, "model=linear", "data.steps=300", "data.rounds=2")


@pytest.fixture(autouse=True, scope="module")
def short_fits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(objective, "_QUICK_STEPS", 100)
        patch.setattr(objective, "_FINAL_STEPS", 200)
        patch.setattr("lmgtorch.environments.reward._TRIAL_STEPS", 100)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dial")
    assert_succeeded(result := train(folder, *QUICK))
    return folder, result.out


def returned(folder):
    return read_json(folder / "metrics.json")["evaluation"][0]["episode_return"]["mean"]


def best_return():
    """By value iteration on the true equations, from the trial's starts."""
    angles, u, v = np.linspace(-np.pi, np.pi, 721), np.linspace(-1, 1, 41)[:, None], np.zeros(721)
    for _ in range(30):
        ahead = angles + 0.3 * u
        v = (np.cos(ahead - 1) - 1 - 0.05 * u**2 + np.interp(ahead, angles, v, period=2 * np.pi)).max(0)
    starts = [Dial().reset(seed=seed)[0] for seed in range(10)]
    return np.interp([math.atan2(each[3], each[1]) for each in starts], angles, v).mean()


def test_the_id_alone_gives_a_task_file_and_a_nearly_best_controller(run):
    folder, out = run
    text = (folder / "inferred_task.yaml").read_text()
    task = yaml.safe_load(text)["task"]
    assert text in out
    assert (task["state"], task["action"], task["dt"]) == ({"angle_1_3": "angle"}, {"action_0": [-1, 1]}, 0.5)
    assert "0 is not part of the state, since it is constant" in text
    assert returned(folder) == pytest.approx(best_return(), rel=0.03)
    assert abs(lmg.load(folder).act([7, math.cos(1), math.sin(2), math.sin(1)])) < 0.02


def test_the_rounds_and_an_episode_are_shown(run):
    board = EventAccumulator(str(run[0])).Reload()
    curve = board.Scalars("real_steps/episode_return")
    assert ([each.step for each in curve], curve[-1].value) == ([150, 300], pytest.approx(returned(run[0])))
    assert {"model/round_1/held_out_loss", "model/round_2/held_out_loss"} <= {*board.Tags()["scalars"]}
    assert board.Images("episode/animation")[0].encoded_image_string.startswith(b"GIF")
    assert "data:image/gif" in (run[0] / "report.html").read_text()


def test_the_run_is_evaluated_again_and_its_task_file_can_be_edited(run, tmp_path):
    assert_succeeded(evaluate(run[0], tmp_path / "again"))
    assert read_json(tmp_path / "again/metrics.json")["evaluation"] == read_json(run[0] / "metrics.json")["evaluation"]
    text = (run[0] / "inferred_task.yaml").read_text()
    text = text.replace(
        "  cost: {name: learned}", "  cost: {name: cosine, weight: {angle_1_3: 1}, target: {angle_1_3: -1}}"
    )
    assert "\nmodel:" not in text  # which would override a model that is named on the command line
    (tmp_path / "task").mkdir()
    (tmp_path / "task/mine.yaml").write_text(text)
    assert_succeeded(train(tmp_path / "run", "--config-dir", tmp_path, "task=mine", "pictures=false"))
    assert abs(lmg.load(tmp_path / "run")([-1.0])) < 0.02


@pytest.mark.parametrize("key", ["model", "data"])
def test_an_earlier_run_is_reused_without_a_step_of_collection(run, tmp_path, key):
    Dial.steps_taken = 0
    assert_succeeded(train(tmp_path / "run", *QUICK, f"{key}.from_run={run[0]}", "alpha=0.5", "pictures=false"))
    assert Dial.steps_taken == 2 * 10 * 30  # the trial and its baseline
    assert returned(tmp_path / "run") == pytest.approx(best_return(), rel=0.03)
    torch.testing.assert_close(*(lmg.load(each).model.inner.weights for each in (run[0], tmp_path / "run")))
    for other in (["task=gym_pendulum"], [*DIAL, "task.plant.arguments={kind:cliff}"], [*DIAL, "task.plant.id=Odd-v0"]):
        assert_refused(
            train(tmp_path / "other", *other, f"{key}.from_run={run[0]}"), "made for another task: its plant"
        )
    assert_refused(train(tmp_path / "other", *DIAL, f"{key}.from_run={run[0]}", "data.steps=9"), "does not apply")
    assert_refused(train(tmp_path / "other", *DIAL, f"model.from_run={run[0]}", "model=nrbf"), "use data.from_run")


def test_a_reward_for_staying_alive_is_enough(tmp_path):
    assert_succeeded(train(tmp_path, *QUICK, "task.plant.arguments={kind:cliff}", "pictures=false"))
    metrics = read_json(tmp_path / "metrics.json")
    assert (returned(tmp_path), metrics["evaluation"][0]["success_rate"]["mean"]) == (30, 1)
    assert metrics["baseline"]["success_rate"]["mean"] < 0.2
    assert metrics["baseline"]["cost"]["mean"] > metrics["evaluation"][0]["cost"]["mean"] + 10


def test_a_noisy_plant_keeps_its_distance_from_a_failure_that_tempts_it(tmp_path):
    assert_succeeded(train(tmp_path, *QUICK, "data.steps=600", "task.plant.arguments={kind:brink}", "pictures=false"))
    assert read_json(tmp_path / "metrics.json")["evaluation"][0]["success_rate"]["mean"] == 1
    assert returned(tmp_path) > 16


def test_an_ending_that_pays_nothing_is_no_success_beside_one_that_pays(tmp_path):
    assert_succeeded(train(tmp_path, *QUICK, "task.plant.arguments={kind:pit}", "pictures=false"))
    metrics = read_json(tmp_path / "metrics.json")
    assert [each["success_rate"]["mean"] for each in (*metrics["evaluation"], metrics["baseline"])] == [1, 0]


def test_a_reused_run_runs_no_code(run, tmp_path):
    copy = shutil.copytree(run[0], tmp_path / "copy")
    record = read_json(copy / "run.json")
    record["inferred_task"]["plant"]["observation"] = {"_target_": "os.mkdir", "path": str(tmp_path / "mark")}
    (copy / "run.json").write_text(json.dumps(record))
    assert_refused(train(tmp_path / "run", *DIAL, f"model.from_run={copy}"), "names code")
    assert_refused(evaluate(copy, tmp_path / "out"), "trust=true")
    assert not (tmp_path / "mark").exists()


def test_a_goal_that_random_actions_miss_is_found(tmp_path):
    arguments = (
        "task.plant.id=MountainCar-v0",
        "data.steps=1200",
        "data.rounds=3",
        "model=nrbf",
        "task.trial.episodes=5",
    )
    assert_succeeded(train(tmp_path, "task=gymnasium", *arguments, "pictures=false"))
    assert returned(tmp_path) > -115
    assert read_json(tmp_path / "metrics.json")["evaluation"][0]["success_rate"]["mean"] == 1


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Nowhere-v0", "null", "cannot make the Gymnasium environment 'Nowhere-v0'"),
        ("null", "null", "such as task.plant.id="),
        ("Absent-v0", "null", "No module named 'a_package_that_is_absent'"),
        ("Odd-v0", "{kind:image}", "a Box of shape (8, 8, 3)"),
        ("Odd-v0", "{kind:dict}", "observation space, a Dict"),
        ("Odd-v0", "{kind:13}", "has 13 states"),
        ("Odd-v0", "{kind:400}", "has 400 observations"),
        ("Dial-v0", "{kind:noise}", "the reward cannot be predicted"),
        ("Dial-v0", "{kind:dice}", "the termination cannot be predicted"),
        ("Dial-v0", "{kind:flat}", "nothing to solve for"),
    ],
)
def test_what_cannot_be_inferred_is_refused(tmp_path, name, arguments, message):
    result = train(tmp_path, *QUICK, "data.rounds=1", f"task.plant.id={name}", f"task.plant.arguments={arguments}")
    assert_refused(result, message)
    assert not (tmp_path / "controller.safetensors").exists()


def test_a_state_that_only_follows_the_others_under_one_action_is_kept():
    generator = torch.Generator().manual_seed(0)
    starts, push = torch.randn(200, 3, generator=generator).double(), torch.randn(400, 1, generator=generator).double()
    starts[:, 2] = starts[:, 0] * starts[:, 1]
    moved = torch.cat([push, 2 * push, 2 * push**2], dim=1)
    selection = select_state(lmg.Transitions(moved.roll(1, 0), push, moved), starts)
    assert (selection.sources, [*selection.left_out]) == ({"obs_0": 0, "obs_1": 1}, [2])


@pytest.mark.parametrize(
    ("form", "reward"),
    [
        (BEFORE, lambda x, u, ahead: (2 * x).cos() - 0.2 * u**2),
        (AFTER, lambda x, u, ahead: (2 * ahead).cos() - 0.2 * u**2),
        (JOINT, lambda x, u, ahead: x * u.sin() ** 2),
    ],
)
def test_the_reward_is_learned_in_its_own_form(form, reward):
    x, u = 2 * torch.rand(2, 800, 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64) - 1
    data = lmg.Transitions(x, u, x + 0.5 * u, reward=reward(x, u, x + 0.5 * u)[:, 0])
    torch.manual_seed(0)
    fitted = fit_cost(lmg.Space(x=lmg.Range(-2, 2)), data, x[:, :0], data.random_blocks(0.2, 0), 200)
    assert fitted.cost.form == form
    assert fitted.unexplained < 0.003
    assert form == JOINT or fitted.cost.of_action.tolist() == pytest.approx([0, 0.2], abs=0.01)


def test_features_carry_over_to_other_ranges():
    old, new = (
        Features(lmg.Space(a=lmg.Range(-reach, 2), b=lmg.Angle()), torch.tensor(centre).double())
        for reach, centre in ((1, [0.2, 3]), (5, [-1, 1]))
    )
    x = new.space.scatter(9)
    matrix, shift = new.in_terms_of(old, x)
    torch.testing.assert_close(new(x) @ matrix.T + shift, old(x))
