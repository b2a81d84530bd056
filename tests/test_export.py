"""The exports, run as they would be deployed: the C compiled, the ONNX in onnxruntime."""

import ctypes
import dataclasses
import math
import shutil
import subprocess

import linear_plants
import numpy as np
import onnxruntime
import pytest
import torch
from commands import assert_refused, read_json, train
from problems import HEATER, WEAK_PENDULUM, heater_model, weak_pendulum_model
from rigs import DISK, DT, SWING_UP, disk_log, held_noise, save

import lmgtorch as lmg
from lmgtorch.export.c_source import render
from lmgtorch.export.portable import PortableController

needs_compiler = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")
FLAGS = ["-std=c99", "-pedantic", "-O2", "-Wall", "-Wextra", "-Werror", "-Wconversion", "-Wdouble-promotion"]
AWKWARD = 'a */ "b" ??/\n#error é \\'
MIXED = dataclasses.replace(
    WEAK_PENDULUM,
    state=lmg.Space(**{AWKWARD: lmg.Angle(), "{{ 1 }}": lmg.Range(-8, 8)}),
    action=lmg.Space(boost=lmg.Choice(0.7, -0.3, 0.1), torque=lmg.Range(-1.1, 1.3)),
    action_cost=None,
)


class Compiled:
    def __init__(self, folder, system):
        subprocess.run(
            ["cc", *FLAGS, "-shared", "-fPIC", "controller.c", "-o", "controller.so", "-lm"], cwd=folder, check=True
        )
        self.library, self.actions = ctypes.CDLL(str(folder / "controller.so")), len(system.action)
        self.feedback = (ctypes.c_float * 1000)()  # more than the struct takes
        self.library.lmg_start(self.feedback)

    def call(self, function, *arguments):
        *context, inputs = arguments
        action = (ctypes.c_float * self.actions)()
        status = function(*context, (ctypes.c_float * len(inputs))(*inputs), action)
        return status, list(action)

    def action(self, state):
        return self.call(self.library.lmg_action, state)

    def step(self, readings):
        return self.call(self.library.lmg_step, self.feedback, readings)


@pytest.fixture(scope="module")
def controllers(tmp_path_factory, exact_controller):
    path = save(tmp_path_factory.mktemp("log") / "log.csv", disk_log(held_noise(4), 2000))
    disk = lmg.solve(DISK, lmg.dynamics.NRBF(DISK).fit(lmg.read_log(DISK, path, period=DT).transitions()))
    disk.expect_noise({"th": 0.003})
    return {
        "disk": disk,
        "mixed": lmg.solve(MIXED, lambda x, u: weak_pendulum_model(x, u.sum(-1, keepdim=True)), resolution=(48, 49)),
        "gaussian": exact_controller(0.75),
        "heater": lmg.solve(HEATER, heater_model),
        "law": lmg.solve(DISK, disk.model.inner, solver="riccati", starts=[[3.1, 0]]),
    }


def far_and_near(space):
    """Scattered states, with angles turns away and other axes up to half a range outside."""
    x = space.scatter(400)
    low, high, periodic = space.bounds(x)
    return torch.where(
        periodic, x + math.tau * (torch.arange(400.0)[:, None] % 7 - 3), 2 * x - (low + high) / 2
    ).float()


def assert_within_limits(controller, actions):
    for axis, column in zip(controller.action.axes, np.asarray(actions, dtype=float).T, strict=True):
        if isinstance(axis, lmg.Choice):
            assert set(column) <= set(np.float32(axis.values).tolist())
        else:
            assert axis.low <= column.min() < column.max() <= axis.high


@needs_compiler
@pytest.mark.parametrize("name", ["disk", "mixed", "gaussian", "heater", "law"])
def test_the_c_code_acts_as_its_table_and_nearly_as_the_controller(controllers, tmp_path, name):
    controller = controllers[name]
    table = PortableController(controller, controller.value_function.resolution)
    for file, text in render(table).items():
        (tmp_path / file).write_text(text, "ascii")
    compiled, x = Compiled(tmp_path, controller.system), far_and_near(controller.state)
    statuses, actions = zip(*map(compiled.action, x.tolist()), strict=True)
    assert not any(statuses)
    assert_within_limits(controller, actions)
    spread = controller(x).std(0).numpy()
    np.testing.assert_allclose(actions / spread, table(x.double()).numpy() / spread, atol=2e-3)
    assert (np.median(np.abs(actions - controller(x).numpy()), axis=0) < 0.02 * spread).all()

    idle = {"mixed": [np.float32(0.1), 0]}.get(name, [0])
    for bad in (math.nan, math.inf, -math.inf):
        assert compiled.action([bad] * x.shape[1]) == (1, idle)
        assert compiled.step([bad] * len(controller.system.measured)) == (1, idle)
    assert compiled.action([3e38] * x.shape[1])[0] == bool(controller.state.angles)


@needs_compiler
def test_the_compiled_controller_swings_the_disk_up_from_noisy_angles(controllers, tmp_path):
    made = lmg.export_c(controllers["disk"], tmp_path, DISK, lmg.plants.Disk(), SWING_UP)
    assert made.table.success_rate.mean == 1
    assert 2 * 129**2 < made.bytes < 50_000
    compiled, twin = Compiled(tmp_path, DISK), PortableController(controllers["disk"], made.resolution).start()
    applied = [0.0]

    def policy(readings, rng):
        expected = twin([readings[-1]], applied=applied)
        status, applied[:] = compiled.step([readings[-1]])
        assert (status, applied) == (0, pytest.approx(expected, abs=0.01))
        return applied[0]

    assert (np.cos(disk_log(policy, 241)["th"][160:]) < -math.cos(0.25)).all()
    assert "malloc" not in (tmp_path / "controller.c").read_text()


@needs_compiler
@pytest.mark.parametrize("name", ["disk", "law"])
def test_near_the_target_the_c_code_is_the_local_law_itself(controllers, tmp_path, name):
    controller, trial = controllers[name], dataclasses.replace(SWING_UP, start={"th": 3.05, "omega": 0})
    made = lmg.export_c(controller, tmp_path, DISK, lmg.plants.Disk(), trial)
    assert (made.resolution == ()) == (made.bytes < 300) == (name == "law")
    compiled, feedback = Compiled(tmp_path, DISK), controller.start()
    for angle in math.pi + 0.01 * np.sin(np.arange(20) / 5):
        assert compiled.action([angle, 0.1])[1] == pytest.approx(controller([angle, 0.1]), abs=1e-4)
        assert compiled.step([angle])[1] == pytest.approx(feedback([angle]), abs=0.03)


@needs_compiler
def test_a_law_that_is_gentler_far_away_saves_more_starts_and_is_exported(tmp_path):
    step = linear_plants.sampled(np.eye(5, k=1), np.eye(5)[:, 4:], 0.05)
    chain = linear_plants.Regulated(*step, np.ones(5), [0.1], 0.05, [1] * 5, [1])
    controller, plain = (lmg.solve(chain.task, chain.model, solver="riccati", gentleness=each) for each in (None, 1))
    assert controller.diagnostics.working_share > 2 * plain.diagnostics.working_share
    assert chain.against_regulator(controller, chain.starts(share=0.05))[0] < 1.07
    for file, text in render(PortableController(controller, 2)).items():
        (tmp_path / file).write_text(text, "ascii")
    compiled, x = Compiled(tmp_path, chain.task), chain.task.state.scatter(300) * torch.linspace(0, 0.5, 300)[:, None]
    np.testing.assert_allclose([compiled.action(row)[1] for row in x.tolist()], controller(x), atol=1e-3)


def test_a_table_that_fails_in_closed_loop_is_not_written(controllers, tmp_path):
    with pytest.raises(lmg.ExportError, match="the success rate is 0 against the controller's 1"):
        lmg.export_c(controllers["disk"], tmp_path, DISK, lmg.plants.Disk(), SWING_UP, resolution=3)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["disk", "mixed", "gaussian", "law"])
def test_onnx_acts_as_the_controller_for_any_batch(controllers, tmp_path, name):
    controller = controllers[name]
    lmg.export_onnx(controller, tmp_path / "controller.onnx")
    assert [file.name for file in tmp_path.iterdir()] == ["controller.onnx"]
    assert b".py" not in (tmp_path / "controller.onnx").read_bytes()
    session, x = onnxruntime.InferenceSession(tmp_path / "controller.onnx"), far_and_near(controller.state).numpy()

    def run(states):
        return session.run(["action"], {"state": states})[0]

    assert_within_limits(controller, run(x))
    assert np.isclose(run(x), controller(x), atol=0.01 * controller(x).std()).mean() > 0.99
    np.testing.assert_allclose(run(x[:1]), run(x)[:1], atol=0.01)
    assert np.isnan(run(np.float32([[np.nan, 0], [0, np.inf]]))).all()


def test_a_model_that_insists_on_float64_is_exported(tmp_path):
    weights = torch.tensor([[-1], [40]], dtype=torch.float64) / 120
    controller = lmg.solve(HEATER, lambda x, u: x + torch.cat([x - 10, u], dim=-1) @ weights)
    assert lmg.export_onnx(controller, tmp_path / "controller.onnx").action_error["heat"] < 1e-4


def test_a_model_that_cannot_be_exported_is_named(tmp_path):
    controller = lmg.solve(HEATER, lambda x, u: heater_model(x, u) if x.max() < 99 else x)
    with pytest.raises(lmg.ExportError, match="the model cannot be exported"):
        lmg.export_onnx(controller, tmp_path / "controller.onnx")
    assert not list(tmp_path.iterdir())


def test_a_failed_export_fails_the_command_and_keeps_the_run(tmp_path):
    arguments = ["task=disk", "model=exact", "solver.resolution=[64,65]", "task.trial.episodes=5"]
    assert_refused(train(tmp_path, *arguments, "export=[c]", "table_resolution=3"), "no C files were written")
    assert read_json(tmp_path / "run.json")["status"] == "finished"
    assert lmg.load(tmp_path).state.names == ("theta", "omega")
    assert "no C files were written" in (tmp_path / "report.html").read_text()
