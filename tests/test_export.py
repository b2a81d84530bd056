"""The exports, run as they would be deployed: the C compiled, the ONNX in onnxruntime."""

import copy
import dataclasses
import math
import pickle
import shutil
import subprocess

import linear_plants
import numpy as np
import onnxruntime
import pytest
import torch
from c_code import (
    FLAGS,
    Compiled,
    assert_compiled_acts_alike,
    assert_fits_a_cortex_m,
    far_and_near,
    needs_compiler,
    written,
)
from commands import assert_refused, assert_succeeded, read_json, train
from problems import HEATER, WEAK_PENDULUM, heater_model, weak_pendulum_model
from rigs import DISK, DT, SWING_UP, disk_log, held_noise, save

import lmgtorch as lmg
from lmgtorch.control.c import checked, portable
from lmgtorch.control.c.portable import Portable

AWKWARD = 'a */ "b" ??/\n#error é \\'
MIXED = dataclasses.replace(
    WEAK_PENDULUM,
    state=lmg.Space(**{AWKWARD: lmg.Angle(), "{{ 1 }}": lmg.Range(-8, 8)}),
    action=lmg.Space(boost=lmg.Choice(0.7, -0.3, 0.1), torque=lmg.Range(-1.1, 1.3)),
    action_cost=None,
)

THREE_CONTROLLERS = r"""
#include <stdio.h>
#include "target_controller.h"
#include "action_controller.h"
#include "most_controller.h"
int main(void) {
    target_feedback disk;
    const float angle[TARGET_READINGS] = {3.1f}, temperature[ACTION_STATES] = {20.0f};
    float volts[TARGET_ACTIONS], heat[ACTION_ACTIONS];
    target_start(&disk);
    if (target_step(&disk, angle, volts) || action_action(temperature, heat)) return 1;
    printf("%f %f ", (double)volts[0], (double)heat[0]);
    printf("%d %d %d", (int)most_state_at(3, 1), (int)most_state_at(2, 0), most_action(MOST_STATES, 0));
    for (int state = 0; state < MOST_STATES; state++) {
        long counts[MOST_ACTIONS] = {0};
        for (long uniform = 0; uniform <= UINT16_MAX; uniform++) counts[most_action(state, (uint16_t)uniform)]++;
        for (int k = 0; k < MOST_ACTIONS; k++) printf(" %ld", counts[k]);
    }
    return 0;
}
"""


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


def tables(*resolutions):
    return lambda contents: (Portable(contents, each) for each in resolutions)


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
    table = lmg.Controller(written(controller, tmp_path).contents)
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
    compiled = Compiled(tmp_path, DISK)
    twin = lmg.Controller(Portable(controllers["disk"].contents, made.resolution).contents).start()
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
    assert (made.resolution == ()) == (made.bytes < 400) == (name == "law")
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
    written(controller, tmp_path)
    compiled, x = Compiled(tmp_path, chain.task), chain.task.state.scatter(300) * torch.linspace(0, 0.5, 300)[:, None]
    np.testing.assert_allclose([compiled.action(row)[1] for row in x.tolist()], controller(x), atol=1e-3)


@pytest.mark.skipif(shutil.which("arm-none-eabi-gcc") is None, reason="no Cortex-M cross-compiler")
@pytest.mark.parametrize("name", ["disk", "mixed", "gaussian", "heater", "law", "finite"])
def test_the_stated_flash_and_ram_hold_on_a_cortex_m(controllers, tmp_path, name):
    assert_fits_a_cortex_m(finite_controller() if name == "finite" else controllers[name], tmp_path)


def finite_controller():
    world = lmg.tabular.GridWorld("S.@.\n.#..\n...G")
    controller = lmg.tabular.solve(world.transitions(0.8), world.cost, alpha=0.9, terminal=world.terminal).controller()
    controller.cells = torch.tensor(world.cells.copy())
    return controller


@needs_compiler
def test_three_controllers_live_in_one_program(controllers, tmp_path):
    """These prefixes are words that the source uses for names of its own."""
    written(controllers["disk"], tmp_path, "target")
    written(controllers["heater"], tmp_path, "action")
    made = lmg.export_c(finite := finite_controller(), tmp_path, prefix="most")
    assert made.files == ("most_controller.h", "most_controller.c")
    (tmp_path / "main.c").write_text(THREE_CONTROLLERS)
    subprocess.run(["cc", *FLAGS, *tmp_path.glob("*.c"), "-o", "main"], cwd=tmp_path, check=True)
    found = list(map(float, subprocess.check_output(tmp_path / "main").split()))
    assert found[:2] == pytest.approx([controllers["disk"].start()([3.1])[0], controllers["heater"]([20])[0]], abs=0.01)
    assert found[2:5] == [finite.state_at(3, 1), -1, -1]
    assert np.reshape(found[5:], (-1, 4)) / 2**16 == pytest.approx(finite.policy.numpy(), abs=4e-5)


@pytest.mark.parametrize("prefix", ["", "2nd", "a b", "Left", "../x", "a\n", 3])
def test_a_prefix_that_is_no_name_in_c_is_refused(tmp_path, prefix):
    with pytest.raises(lmg.InputError, match="the prefix of the C names"):
        lmg.export_c(finite_controller(), tmp_path, prefix=prefix)


def test_a_run_replaces_its_own_c_files_and_no_others(tmp_path):
    arguments = ["task=gridworld", "export=[c]", "pictures=false", "overwrite=true"]
    assert "kB of flash" in train(tmp_path, *arguments, "c_prefix=left").out
    (tmp_path / "my_controller.c").write_text("mine")
    assert_succeeded(train(tmp_path, *arguments, "c_prefix=right"))
    assert sorted(file.name for file in tmp_path.glob("*.[ch]")) == [
        "my_controller.c",
        "right_controller.c",
        "right_controller.h",
    ]


def test_a_users_file_with_the_name_of_a_prefixed_export_is_not_written_over(tmp_path):
    (tmp_path / "left_controller.c").write_text("mine")
    assert_refused(train(tmp_path, "task=gridworld", "export=[c]", "c_prefix=left"), "already holds left_controller.c")
    assert (tmp_path / "left_controller.c").read_text() == "mine"


@needs_compiler
def test_the_compiled_feedback_swings_the_disk_up_as_the_eager_one_does(controllers):
    controller, turns = controllers["disk"], 1e7 * math.tau  # which a float cannot resolve
    feedback = controller.start(compiled=True)
    angles = disk_log(lambda readings, rng: feedback([readings[-1] + turns])[0], 241)["th"]
    assert (np.cos(angles[160:]) < -math.cos(0.25)).all()
    assert feedback.estimator.state.abs().tolist() == [pytest.approx([math.pi, 0], abs=0.3)]
    assert_compiled_acts_alike(
        controller, math.pi + np.outer(np.sin(np.arange(40) / 5), [0.01, -0.02])[..., None], 0.03
    )
    assert controller.start(compiled=True)(torch.zeros(3, 1)).dtype == torch.float32
    branch = copy.deepcopy(feedback)
    assert [branch([each]) for each in (3.0, 2.9)] == [feedback([each]) for each in (3.0, 2.9)]
    assert pickle.loads(pickle.dumps(controller)).state == controller.state


@needs_compiler
def test_the_compiled_feedback_gives_a_choice_exactly_and_is_built_again_only_after_a_change(controllers, monkeypatch):
    controller = copy.deepcopy(controllers["mixed"])
    actions = controller.start(compiled=True)(far_and_near(controller.state).numpy())
    assert {0.7, -0.3} <= set(actions[:, 0]) <= {0.7, -0.3, 0.1}
    assert -1.1 <= actions[:, 1].min() < actions[:, 1].max() <= 1.3
    monkeypatch.setenv("CC", "no-such-compiler")
    controller.start(compiled=True)
    controller.value_function.weights *= 2
    with pytest.raises(lmg.ExportError, match=r"needs a C compiler.*CC=no-such-compiler"):
        controller.start(compiled=True)
    monkeypatch.setenv("CC", "cc --no-such-option")
    with pytest.raises(lmg.ExportError, match="could not build"):
        controller.start(compiled=True)


@needs_compiler
def test_a_table_that_does_worse_on_the_model_is_refined_or_refused(controllers, monkeypatch):
    controller = copy.deepcopy(controllers["disk"])
    monkeypatch.setattr(checked, "default_forms", tables((4, 3)))
    with pytest.raises(lmg.ExportError, match="with a table of 4 x 3 nodes, it does clearly worse"):
        controller.start(compiled=True)
    monkeypatch.setattr(checked, "default_forms", tables((4, 3), (64, 65)))
    assert controller.start(compiled=True)([1.0]) == pytest.approx(controller.start()([1.0]), abs=0.2)


@needs_compiler
def test_a_network_takes_the_place_of_tables_that_fail(controllers, tmp_path, monkeypatch):
    monkeypatch.setattr(portable, "scaled", lambda space, counts, factor: (3, 2))
    monkeypatch.setattr(portable, "_WIDTHS", (32,))
    made = lmg.export_c(controllers["disk"], tmp_path, DISK, lmg.plants.Disk(), SWING_UP)
    assert (made.needs_math_library, made.resolution, made.table.success_rate.mean) == (True, (), 1)
    compiled = Compiled(tmp_path, DISK)
    angles = disk_log(lambda readings, rng: compiled.step([readings[-1]])[1][0], 241)["th"]
    assert (np.cos(angles[160:]) < -math.cos(0.25)).all()


@needs_compiler
def test_the_c_of_such_a_network_acts_as_its_twin_with_a_choice_beside_a_range(controllers, tmp_path):
    controller, x = controllers["mixed"], far_and_near(MIXED.state)
    twin = lmg.Controller(written(controller, tmp_path, width=8).contents)
    compiled = Compiled(tmp_path, MIXED)
    actions = [compiled.action(row)[1] for row in x.tolist()]
    assert_within_limits(controller, actions)
    assert np.isclose(actions, twin(x.double()), atol=1e-3).mean() > 0.99  # a tie may fall either way


@needs_compiler
def test_the_compiled_feedback_is_still_at_a_position_far_from_zero():
    def stage(x, u):
        speed = x[..., 1] + 0.001 * (50 * u[..., 0] - 2 * x[..., 1])
        return torch.stack([x[..., 0] + 0.001 * speed, speed], dim=-1)

    state = lmg.Space(p=lmg.Range(99_995, 100_005), v=lmg.Range(-20, 20, rate_of="p"))
    task = lmg.Task(
        state=state, action=lmg.Space(u=lmg.Range(-1, 1)), dt=0.001, cost=lambda x: (x[..., 0] - 100_000.0123) ** 2
    )
    feedback = lmg.solve(task, stage, solver="riccati", starts=[[99_999.9, 0]]).start(compiled=True)
    x, actions = torch.tensor([99_999.9, 0], dtype=torch.float64), []
    for _ in range(2000):
        actions.append(feedback(x[:1]))
        x = stage(x, actions[-1])
    assert torch.cat(actions[-500:]).std() < 1e-3
    assert float(x[0]) == pytest.approx(100_000.0123, abs=1e-4, rel=0)


@needs_compiler
def test_a_module_that_casts_to_float32_is_compiled_even_in_inference_mode(monkeypatch):
    class Single(torch.nn.Linear):
        def forward(self, x, u):
            return super().forward(torch.cat([x, u], dim=-1).float())

    model = Single(2, 1)
    model.load_state_dict({"weight": torch.tensor([[0.9, 4.0]]), "bias": torch.tensor([1.0])})
    controller = lmg.solve(HEATER, model)
    monkeypatch.setattr(checked, "default_forms", lambda contents: [Portable(contents, None, width=8)])
    with torch.inference_mode():
        assert controller.start(compiled=True)([10.0]) == pytest.approx(controller([10.0]), abs=0.05)


@needs_compiler
def test_a_table_that_cuts_through_forbidden_states_is_refused(monkeypatch):
    task = lmg.Task(
        state=lmg.Space(x=lmg.Range(-1, 1), y=lmg.Range(-1, 1)),
        action=lmg.Space(a=lmg.Range(-1, 1), b=lmg.Range(-1, 1)),
        dt=0.05,
        cost=lambda x: (x[..., 0] - 0.6) ** 2 + x[..., 1] ** 2,
        forbidden=lambda x: ((x[..., 0] + 0.2).abs() < 0.01) & (x[..., 1].abs() < 0.15),
    )
    controller = lmg.solve(task, lambda x, u: x + 0.05 * u, resolution=49, action_nodes=3)
    monkeypatch.setattr(checked, "default_forms", tables((4, 4)))
    with pytest.raises(lmg.ExportError, match="touches forbidden states"):
        controller.start(compiled=True)
    monkeypatch.undo()
    assert controller.start(compiled=True)([0.3, 0]) == pytest.approx(controller([0.3, 0]), abs=0.05)


@needs_compiler
@pytest.mark.parametrize("compiled", [False, True])
def test_one_wild_first_reading_is_forgotten(compiled):
    task = dataclasses.replace(
        WEAK_PENDULUM, state=lmg.Space(theta=lmg.Range(-1, 1), omega=lmg.Range(-3, 3, rate_of="theta"))
    )
    controller = lmg.solve(task, weak_pendulum_model, solver="riccati", starts=[[0.1, 0]])
    actions = []
    for first in (0.01, 1e14):
        feedback = controller.start(compiled=compiled)
        actions.append([feedback([reading]) for reading in (first, *[0.01] * 8)][-1])
    assert actions[1] == pytest.approx(actions[0], abs=0.02)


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
