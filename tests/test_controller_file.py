import os

import pytest
import safetensors.torch
import torch
from problems import PENDULUM, leaky_tank
from torch import nn

import lmgtorch as lmg
from lmgtorch import archive

TANK = leaky_tank()


class OwnModel(nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale, self.layer, self.dropout = scale, nn.Linear(2, 1), nn.Dropout(0.5)

    def forward(self, x, u):
        return self.scale * self.dropout(self.layer(torch.cat([x, u], dim=-1)))


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "tank.safetensors"
    lmg.solve(TANK.task, TANK.model, resolution=9).save(path)
    return path


def assert_acts_the_same(loaded, controller):
    x = 1.2 * controller.state.scatter(300)
    for method in ("forward", "value", "desirability", "disturbance"):
        assert torch.equal(getattr(loaded, method)(x), getattr(controller, method)(x))
    assert (loaded.game, loaded.average_cost, loaded.diagnostics) == (
        controller.game,
        controller.average_cost,
        controller.diagnostics,
    )


@pytest.mark.parametrize(
    ("name", "solver"), [("linear", "spline"), ("nrbf", "rbf"), ("mlp", "spline"), ("exact", "paper")]
)
def test_a_loaded_controller_acts_exactly_as_the_saved_one(tmp_path, pendulum_models, name, solver):
    model = lmg.dynamics.Exact(lmg.plants.PaperPendulum(mass=1.2)) if name == "exact" else pendulum_models(name)
    controller = lmg.solve(PENDULUM, model, 0.9, solver=solver, resolution=21 if solver != "spline" else 40)
    controller.save(tmp_path / "first")
    assert_acts_the_same(lmg.load(tmp_path / "first"), controller)
    lmg.load(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_users_module_is_passed_in_and_gets_the_stored_weights(tmp_path):
    model, path = OwnModel(), tmp_path / "own.safetensors"
    model.layer.load_state_dict({"weight": torch.tensor([[0.95, 0.05]]), "bias": torch.zeros(1)})
    controller = lmg.solve(TANK.task, model)
    controller.save(path)
    assert_acts_the_same(lmg.load(path, model=OwnModel()), controller)
    with pytest.raises(lmg.FileError, match=r"your own model \(OwnModel\).*model=MyModel"):
        lmg.load(path)
    with pytest.raises(lmg.InputError, match="outputs differ"):
        lmg.load(path, model=OwnModel(scale=1.01))
    with pytest.raises(lmg.InputError, match="does not fit the weights"):
        lmg.load(path, model=nn.Bilinear(1, 1, 1))


@pytest.mark.parametrize("kind", ["attribute", "new buffer", "empty buffer", "parameter"])
def test_what_a_modules_own_fit_stores_comes_back(tmp_path, kind):
    class OwnFit(nn.Module):
        def __init__(self):
            super().__init__()
            if kind == "empty buffer":
                self.register_buffer("matrix", torch.empty(0))

        def fit(self, data):
            matrix = torch.linalg.lstsq(torch.cat([data.state, data.action], 1), data.next_state).solution
            if kind == "new buffer":
                self.register_buffer("matrix", matrix)
            else:
                self.matrix = nn.Parameter(matrix) if kind == "parameter" else matrix

        def forward(self, x, u):
            return torch.cat([x, u], -1) @ self.matrix

    x, u = torch.randn(2, 50, 1, generator=torch.Generator().manual_seed(0))
    controller = lmg.solve(
        TANK.task, lmg.dynamics.fit(OwnFit(), TANK.task, lmg.Transitions(x, u, TANK.model(x, u))).model
    )
    controller.save(tmp_path / "controller")
    assert_acts_the_same(lmg.load(tmp_path / "controller", model=OwnFit()), controller)


def test_a_users_function_is_checked_in_its_action_too(saved):
    assert lmg.load(saved, model=TANK.model)([1.0]) < 0
    with pytest.raises(lmg.InputError, match="outputs differ"):
        lmg.load(saved, model=lambda x, u: TANK.model(x, 1.001 * u))


def test_a_flipped_bit_anywhere_is_caught_or_changes_nothing(saved):
    content, original = saved.read_bytes(), archive.read_archive(saved)[0]
    unnoticed = 0
    for position in range(len(content)):
        saved.write_bytes(content[:position] + bytes([content[position] ^ 1 << position % 8]) + content[position + 1 :])
        try:
            document = archive.read_archive(saved)[0]
        except lmg.FileError:
            continue
        unnoticed += 1  # the seventeenth digit of a number can change without changing the number
        assert document == original
        assert position < 8 + int.from_bytes(content[:8], "little")
    assert unnoticed <= 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[:-9],
        lambda good: b"theta,omega\n1,2\n",
        lambda good: safetensors.torch.save({"w": torch.ones(1)}),
    ],
)
def test_a_damaged_or_foreign_file_is_named(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(lmg.FileError, match=r"tank\.safetensors is damaged"):
        lmg.load(saved)


def test_a_newer_file_asks_for_an_upgrade(saved):
    document, tensors = archive.read_archive(saved)
    archive.write_archive(saved, {**document, "format_version": archive.FORMAT_VERSION + 1}, tensors)
    with pytest.raises(lmg.FileError, match=r"newer.*upgrade lmgtorch"):
        lmg.load(saved)


def test_a_file_cannot_name_code_to_run(saved):
    document, tensors = archive.read_archive(saved)
    archive.write_archive(saved, {**document, "model": {"name": "builtins.print", "arguments": {}}}, tensors)
    with pytest.raises(lmg.FileError, match=r"builtins\.print"):
        lmg.load(saved)


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError(28, "No space left"), lmg.FileError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_write_cut_short_leaves_the_good_file(saved, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    good = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        lmg.solve(TANK.task, TANK.model, 0).save(saved)
    assert saved.read_bytes() == good
    assert list(saved.parent.iterdir()) == [saved]
