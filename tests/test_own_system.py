"""A user's folder of configs and code, in training and in evaluation."""

import shutil
import subprocess
import sys

import pytest
import torch
from commands import ROOT, assert_refused, assert_succeeded, evaluate, read_json, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lmgtorch as lmg

OWN_FIT = """
import torch

class Affine(torch.nn.Module):
    def inputs(self, x, u):
        return torch.cat([x, u, torch.ones_like(u[:, :1])], dim=1)

    def fit(self, data):
        self.weights = torch.linalg.lstsq(self.inputs(data.state, data.action), data.next_state).solution

    def forward(self, x, u):
        return self.inputs(x, u) @ self.weights
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return shutil.copytree(ROOT / "examples", tmp_path / "own")


def outcome(folder):
    return read_json(folder / "metrics.json")["evaluation"][0]


@pytest.mark.parametrize("model", ["nrbf", "exact", "own_fit"])
def test_the_heater_settles_within_a_tenth_of_a_kelvin(own, tmp_path, model):
    (own / "affine.py").write_text(OWN_FIT)
    (own / "model/own_fit.yaml").write_text("_target_: affine.Affine")
    assert_succeeded(train(tmp_path / "run", "--config-dir", own, "task=heater", "alpha=0.9", f"model={model}"))
    assert outcome(tmp_path / "run")["steady_state_error"]["temperature"]["mean"] < 0.1
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "out", "trust=true"))
    assert outcome(tmp_path / "out") == outcome(tmp_path / "run")


def test_the_unicycle_goes_around_the_obstacle(own, tmp_path):
    assert_succeeded(train(tmp_path / "run", "--config-dir", own, "task=unicycle"))
    result = outcome(tmp_path / "run")
    assert (result["success_rate"]["mean"], result["forbidden_rate"]["mean"]) == (1, 0)
    assert 3.7 < result["arrival_time"]["mean"] < 5  # straight through would take 3.7 s


def test_a_users_network_is_trained_logged_and_evaluated_after_its_folder_moved(own, tmp_path):
    run = tmp_path / "run"
    assert_succeeded(
        train(
            run,
            "--config-dir",
            own,
            "task=gym_pendulum",
            "model=network",
            "solver.resolution=[64,65]",
            "pictures=false",
        )
    )
    assert outcome(run)["episode_return"]["mean"] > -142
    losses = [event.value for event in EventAccumulator(str(run)).Reload().Scalars("model/held_out_loss")]
    assert min(losses) < losses[0] / 1000

    moved = own.rename(tmp_path / "moved")
    with (moved / "network.py").open("a") as file:
        file.write("print('imported')\n")
    command = [
        sys.executable,
        ROOT / "evaluate.py",
        "--config-dir",
        moved,
        f"run={run}",
        f"hydra.run.dir={tmp_path}/out",
    ]
    refused, trusted = (
        subprocess.run([*command, f"trust={trust}"], capture_output=True, text=True, check=False)
        for trust in ("false", "true")
    )
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "imports network.Residual; if you trust that code, pass trust=true" in refused.stderr
    assert trusted.stdout.startswith("imported")
    assert outcome(tmp_path / "out") == outcome(run)


def test_the_summary_says_when_the_controller_leaves_the_data_or_the_ranges(own, tmp_path):
    heater = ("--config-dir", own, "task=heater", "model=linear")
    assert "Note:" not in train(tmp_path / "covered", *heater).out
    result = train(tmp_path / "cold", *heater, "task.trial.start.temperature=-10")
    assert "leaves the declared range of temperature on 5." in result.out  # 35 of 600 steps, at full power
    assert "leaves the data" in result.out
    assert "leaves the data" in (tmp_path / "cold/report.html").read_text("utf-8")


def test_a_model_that_no_file_could_restore_fails_the_run(own, tmp_path):
    (own / "forgetful.py").write_text(
        OWN_FIT.replace(".solution", ".solution.tolist()").replace("self.weights\n", "x.new_tensor(self.weights)\n")
    )
    (own / "model/forgetful.yaml").write_text("_target_: forgetful.Affine")
    assert_refused(
        train(tmp_path / "run", "--config-dir", own, "task=heater", "model=forgetful"), "could not be loaded again"
    )
    assert not (tmp_path / "run/controller.safetensors").exists()


@pytest.mark.parametrize("file", ["task/gym_pendulum.yaml", "model/auto.yaml", "train.yaml"])
def test_a_config_that_a_built_in_one_would_hide_is_refused(own, tmp_path, file):
    (own / file).write_text("name: mine")
    assert_refused(train(tmp_path / "run", "--config-dir", own, "task=gym_pendulum"), f"hidden by the built-in {file}")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.plant._target_=heeter.Heater", "cannot import heeter.Heater"),
        ("task.plant._target_=fractions.Fraction", "must give an instance of lmg.plants.Simulator"),
        ("task.plant._target_=lmgtorch.plants.Simulator", "must define dynamics, start"),
        ("+task.plant.inside=3", "task.plant.inside does not apply"),
        ("+task.plant.dt=2", "the plant's dt is 2"),
        ("+task.cost.weight.pressure=1", "must map some of temperature"),
        ("task.trial.hold=700", "cannot hold"),
        ("data.rounds=200", "too little data"),
    ],
)
def test_a_mistake_in_a_users_task_is_named(own, tmp_path, override, message):
    assert_refused(train(tmp_path / "run", "--config-dir", own, "task=heater", override), message)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"state:\n\ttemperature: [5, 35]", 'heater.yaml", line 2'), ("name: Öl".encode("utf-16"), "not saved as UTF-8")],
)
def test_a_file_that_is_not_yaml_is_named(own, tmp_path, content, message):
    (own / "task/heater.yaml").write_bytes(content)
    assert_refused(train(tmp_path / "run", "--config-dir", own, "task=heater"), message)


PARTS = """
import lmgtorch as lmg
import torch

class Scaled(torch.nn.Module):
    def __init__(self, inner, activation, label, dt):
        super().__init__()
        assert (label, dt, type(activation(inplace=False))) == ("${oc.env:HOME}", 1, torch.nn.ReLU)
        self.inner = inner

    def forward(self, x, u):
        return self.inner.dynamics(x, u)

def distance(power, x, target):
    return (x[..., 0] - target) ** power

class Cautious(lmg.solvers.Solver):
    def __init__(self, inner):
        self.inner = inner

    def solve(self, problem):
        return self.inner.solve(problem)
"""


def test_nested_and_partial_targets_work_as_in_hydra_and_need_trust(own, tmp_path):
    (own / "parts.py").write_text(PARTS)
    (own / "model/scaled.yaml").write_text(
        "_target_: parts.Scaled\ninner: {_target_: heater.Heater}\nlabel: \\${oc.env:HOME}\n"
        "activation: {_target_: torch.nn.ReLU, _partial_: true}"
    )
    (own / "solver").mkdir()
    (own / "solver/mine.yaml").write_text("_target_: parts.Cautious\ninner: {_target_: lmgtorch.solvers.Riccati}")
    cost = "~task.cost", "+task.cost={_target_:parts.distance,_partial_:true,_args_:[2],target:21}"
    result = train(tmp_path / "run", "--config-dir", own, "task=heater", "model=scaled", "solver=mine", *cost)
    assert_succeeded(result)
    assert "works from 100% of the given starts" in result.out
    assert "for a constant action" in result.out
    assert outcome(tmp_path / "run")["steady_state_error"]["temperature"]["mean"] < 1e-6
    assert_refused(evaluate(tmp_path / "run", tmp_path / "out"), "torch.nn.ReLU; if you trust")
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "out", "trust=true"))


GREY_BOX = """
import torch

class Heater(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.power = torch.nn.Parameter(torch.tensor(30.0))

    def forward(self, x, u):
        return x + (10 - x + self.power * u) / 120
"""


def test_a_grey_box_reports_its_parameters_and_a_pretrained_one_is_only_tested(tmp_path):
    own = tmp_path / "own"
    shutil.copytree(ROOT / "examples", own)
    (own / "grey_box.py").write_text(GREY_BOX)
    (own / "model/grey.yaml").write_text("_target_: grey_box.Heater\ntraining: {steps: 50, weights: null}")
    arguments = "--config-dir", own, "task=heater", "model=grey", "pictures=false", "task.trial.episodes=2"
    assert "Learned parameters" in train(tmp_path / "fitted", *arguments).out
    assert read_json(tmp_path / "fitted/metrics.json")["model"]["parameters"] == {"power": pytest.approx(40, abs=0.5)}

    torch.save({"power": torch.tensor(20.0)}, own / "weights.pt")
    pretrained = "model.training.steps=0", f"model.training.weights={own / 'weights.pt'}"
    assert "as it was given" in train(tmp_path / "given", *arguments, *pretrained).out
    actions = lmg.Transitions.load(tmp_path / "given/data.npz").action
    error = read_json(tmp_path / "given/metrics.json")["model"]["held_out_rmse"]["temperature"]
    assert error == pytest.approx(20 / 120 * float(actions.square().mean().sqrt()), rel=0.05)

    reused = f"model.from_run={tmp_path / 'fitted'}"
    assert_succeeded(train(tmp_path / "reused", *arguments, reused, "alpha=0.2"))
    assert_refused(train(tmp_path / "other", *arguments[:3], reused), "has a model of your own")
