"""Set-points, offset removal, measured inputs and slew limits: in Python, in the stored file, in C, and in a run."""

import dataclasses
import math
import subprocess

import numpy as np
import pytest
import torch
from c_code import FLAGS, assert_compiled_acts_alike, assert_fits_a_cortex_m, needs_compiler, written
from commands import assert_refused, assert_succeeded, evaluate, read_json, run
from loops import PERCENT, Rig, follow, law_of, log_of, process_task, random_steps, record
from problems import HEATER, heater_model
from rigs import DISK, save

import lmgtorch as lmg
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.evaluation.responses import compare_with_pid
from lmgtorch.solvers.check.closed_loop import settle

TASK = process_task()
FED = process_task(slew=4, exogenous=lmg.Space(wind=lmg.Range(-20, 20)))
YAML = """name: process
state: {y: [0, 100]}
action: {u: {range: [0, 100], slew: 50}}
dt: 1
cost: {name: quadratic, weight: {y: 1}, target: {y: 50}}
setpoint: {y: [30, 70]}
log: {period: 1}
trial: {steps: 120, episodes: 5, hold: 20, success: {name: near, target: {y: 50}, tolerance: {y: 1}}}
"""
DRIVER = r"""
#include <stdio.h>
#include "controller.h"
int main(void) {
    lmg_feedback feedback;
    float readings[LMG_READINGS], action[LMG_ACTIONS], number;
    lmg_start(&feedback);
    if (scanf("%f", action) == 1 && action[0] == action[0]) lmg_take_over(&feedback, action);
    while (scanf("%f", readings) == 1) {
#if LMG_SETPOINTS
        if (scanf("%f", feedback.setpoint) != 1) return 1;
#endif
#if LMG_EXOGENOUS
        if (scanf("%f", feedback.exogenous) != 1) return 1;
#endif
        number = (float)lmg_step(&feedback, readings, action);
        printf("%g %.9g\n", (double)number, (double)action[0]);
    }
    return 0;
}
"""


def dead_time(**changes):
    return Rig(**{"lags": [12], "delay": 4, **changes})


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    lmg.solve(TASK, lmg.identify(TASK, log_of(TASK, record(dead_time(), random_steps(800)), folder)).model).save(
        folder / "file"
    )
    return lmg.load(folder / "file")


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    """With a measured load, a slew limit and a valve."""
    folder, wind = tmp_path_factory.mktemp("fed"), random_steps(1000, -20, 20, seed=2)
    columns = record(dead_time(valve=squared), random_steps(1000), wind) | {"wind": wind}
    lmg.solve(FED, lmg.identify(FED, log_of(FED, columns, folder)).model).save(folder / "file")
    return lmg.load(folder / "file")


def squared(u):
    return u / 2 + u**2 / 200


@pytest.mark.parametrize(("gain", "delay"), [(1, 4), (0.75, 4), (1.33, 4), (1, 5)])
def test_set_points_and_loads_leave_no_offset_on_a_rig_that_differs(loop, gain, delay):
    targets, loads = np.repeat([[50, 0], [50, -8], [36, -8]], 120, 0).T
    y, _ = follow(law_of(loop), dead_time(gain=gain, delay=delay), targets, loads)
    assert np.abs((y - targets).reshape(3, -1)[:, -30:].mean(1)).max() < 0.06


def test_a_long_time_at_a_limit_winds_nothing_up(loop):
    """A load holds the action at its limit. What follows must not depend on for how long it did."""
    short, long = (
        follow(law_of(loop), dead_time(noise=0), 50, np.repeat([-80, 0], [steps, 80]))[:, -81:] for steps in (120, 600)
    )
    assert long[1, 0] == 100
    np.testing.assert_allclose(short, long, atol=0.05)
    assert abs(long[0, -1] - 50) < 0.2


@pytest.mark.parametrize(("applied", "expected"), [(None, 40), ([57.0], 57)])
def test_starting_on_a_running_rig_gives_no_bump(loop, applied, expected):
    feedback = loop.start()
    actions = [feedback([40], applied, setpoint=[40])[0], *(feedback([40])[0] for _ in range(20))]
    assert actions == pytest.approx([expected] * 21, abs=0.1)


def test_a_measured_input_is_fed_forward_within_the_slew_limit(fed):
    def run_with(told):
        feedback, rig, path = fed.start(), dead_time(valve=squared, noise=0), []
        for wind in np.repeat([0, 6], [60, 60]):
            rig.step(u := feedback([rig.read()], setpoint=[45], exogenous=[wind * told])[0], wind)
            path.append((rig.output - 45, u))
        return np.array(path).T

    (error, u), (blind, _) = run_with(1), run_with(0)
    assert np.abs(error[60:]).max() < 0.2 * np.abs(blind[60:]).max()
    assert np.abs(np.diff(u)).max() == pytest.approx(4)


def test_bad_input_raises_and_changes_nothing(fed, loop):
    feedback, twin = fed.start(), fed.start()
    assert feedback([41], exogenous=[0]) == twin([41], exogenous=[0])
    for readings, signals, message in (
        ([41], {"exogenous": [0], "setpoint": [71]}, r"set-point of y, 71, is outside its declared range \[30, 70\]"),
        ([41], {"setpoint": [35]}, "wind is missing"),
        ([41], {"exogenous": [math.nan], "setpoint": [35]}, "finite"),
        ([math.inf], {"exogenous": [0], "setpoint": [35]}, "finite"),
        ([1e300], {"exogenous": [0]}, "overflow"),
        ([41], {"exogenous": [3e38]}, "overflow"),
        ([41], {"exogenous": [0, 1]}, "shape"),
    ):
        with pytest.raises(lmg.InputError, match=message):
            feedback(readings, [3], **signals)
    assert feedback([42], exogenous=[1]) == twin([42], exogenous=[1])
    with pytest.raises(lmg.InputError, match="declares no exogenous"):
        loop.start()([41], exogenous=[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"setpoint": lmg.Space(level=lmg.Range(0, 1))}, "name of a state"),
        ({"setpoint": lmg.Space(y=lmg.Range(60, 70))}, "default set-point"),
        ({"exogenous": lmg.Space(u=lmg.Range(0, 1))}, "both exogenous"),
        ({"goal": lambda x: x[..., 0] > 60}, "has a goal"),
    ],
)
def test_signals_that_do_not_fit_the_task_are_refused(changes, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.solve(process_task(**changes), lambda x, u: x + (u - x) / 10)


def test_a_cost_and_a_model_take_the_signals_as_keywords():
    task = process_task(
        cost=lambda x, setpoint: (x[..., 0] - 10 * setpoint[..., 0]).abs(),
        setpoint=lmg.Space(tens=lmg.Range(3, 7)),
        exogenous=lmg.Space(room=lmg.Range(0, 20)),
    )

    def model(x, u, room):
        return x + (u + room[:, None] - x) / 10

    feedback, x = lmg.solve(task, model).start(), torch.full((2, 1), 20.0).double()
    for _ in range(100):
        x = model(x, 0.9 * feedback(x, setpoint=[[3.5], [6]], exogenous=[18]), torch.tensor([18.0]))
    assert x[:, 0].tolist() == pytest.approx([35, 60], abs=0.05)


@pytest.mark.parametrize("offset_free", [True, False])
def test_a_grid_controller_removes_a_load_too(offset_free):
    feedback, x = lmg.solve(HEATER, heater_model, offset_free=offset_free).start(), torch.tensor([[15.0]]).double()
    for _ in range(400):
        x = heater_model(x, feedback(x) - 0.3)
    assert (abs(float(x) - 21) < 0.02) == offset_free


def test_sticking_friction_under_a_load_causes_no_hunting():
    task = process_task(state=lmg.Space(y=lmg.Range(0, 100), speed=lmg.Range(-9, 9, rate_of="y")))

    def model(x, u):
        speed = x[:, 1:] + 0.2 * ((u - 50) / 10 - x[:, 1:])
        return torch.cat([x[:, :1] + (x[:, 1:] + speed) / 2, speed], dim=1)

    law, y, speed, path = law_of(lmg.solve(task, model)), 45.0, 0.0, []
    for _ in range(900):
        force = (law(y, 50) - 50 - 8) / 10
        for _ in range(10):
            if speed or abs(force) > 0.5:
                ahead = speed + 0.02 * (force - speed - 0.35 * np.sign(speed or force))
                speed = 0 if ahead * speed < 0 else ahead
                y += speed / 10
        path.append(y)
    assert abs(path[-1] - 50) < 0.3
    assert np.ptp(path[-400:]) == 0


def test_an_unreachable_set_point_does_not_excuse_a_wrong_sign():
    task = process_task(setpoint=lmg.Space(y=lmg.Range(30, 95)))
    controller = lmg.solve(task, lambda x, u: x + (0.9 * u - x) / 10)
    assert controller.diagnostics.unreachable == ("the set-point y = 95",)
    backwards = FrozenModel(lambda x, u: x + (90 - 0.9 * u - x) / 10, task, torch.device("cpu"))
    assert settle(controller, task, backwards, torch.tensor([[40.0], [60]]).double(), 0.02).share == 0


def test_a_set_point_is_met_before_the_rest_of_the_cost_or_refused():
    state, wide = lmg.Space(y=PERCENT, z=PERCENT), lmg.Range(30, 80)
    task = process_task(state=state, setpoint=lmg.Space(y=wide), cost=lambda x: (x - 50).square().sum(-1))

    def model(x, u):
        return x + (torch.cat([u, x[:, :1]], dim=1) - x) / 5

    feedback, x = lmg.solve(task, model).start(), torch.full((1, 2), 50.0).double()
    for _ in range(100):
        x = model(x, feedback(x, setpoint=[80]))
    assert float(x[0, 0]) == pytest.approx(80, abs=0.02)
    with pytest.raises(lmg.SolveError, match="an action of its own"):
        lmg.solve(dataclasses.replace(task, setpoint=lmg.Space(y=wide, z=wide)), model, solver="riccati")


def test_a_grid_on_a_model_with_a_valve_inverts_it_once(tmp_path):
    task = process_task(setpoint=None, cost=lambda x: (x[..., 0] - 30) ** 2)
    model = lmg.identify(task, log_of(task, record(Rig([10], valve=squared), random_steps(600)), tmp_path)).model
    controller = lmg.solve(task, model, solver="multilinear")
    assert model.valve is not None
    assert squared(controller([30.0])[0]) - squared(40) == pytest.approx(-10, abs=0.5)


def test_a_speed_is_held_within_a_slew_limit_while_its_angle_turns():
    state = lmg.Space(theta=lmg.Angle(), omega=lmg.Range(-20, 20, rate_of="theta"))
    task = lmg.Task(
        state=state, action=lmg.Space(u=lmg.Range(-3, 3, slew=20)), dt=0.05, cost=lambda x: (x[..., 1] - 5) ** 2
    )

    def model(x, u):
        omega = x[:, 1:] + (5 * u - x[:, 1:]) / 10
        return torch.cat([x[:, :1] + 0.025 * (x[:, 1:] + omega), omega], dim=1)

    feedback, x = lmg.solve(task, model, resolution=[8, 65]).start(), torch.zeros(1, 2).double()
    for _ in range(100):
        x = model(x, feedback(x[:, :1]))
    assert float(x[0, 1]) == pytest.approx(5, abs=1)  # the grid has no local law here


def test_the_margins_are_where_the_true_rig_goes_unstable(loop):
    responses = compare_with_pid(loop, TASK, [], None).responses
    ours = responses["lmgtorch"].figures
    assert ours.summed_error < 0.85 * responses["PID"].figures.summed_error

    def swing(**changes):
        return np.ptp(follow(law_of(loop), dead_time(noise=0, **changes), np.full(500, 42))[0, -100:])

    assert swing(gain=0.93 * ours.gain_margin) < 0.2 < swing(gain=1.1 * ours.gain_margin)
    assert swing(delay=3 + round(ours.delay_margin)) < 0.5 < swing(delay=6 + round(ours.delay_margin))


@pytest.fixture(scope="module")
def disk_by_angle():
    """A curved model with memory under a global policy: the disk with no declared rate."""
    task = dataclasses.replace(DISK, state=lmg.Space(th=lmg.Angle()), cost=lambda x: 1 + x[..., 0].cos())
    plant = lmg.plants.PartlyObserved(lmg.plants.Disk(encoder_noise=0), 1, lambda x: torch.cat([x, 0 * x], dim=1))
    model = lmg.identify(task, lmg.collect(task, plant, 2000), lmg.dynamics.NRBF(task)).model
    return task, plant, lmg.solve(task, model, solver="multilinear", resolution=[48, 41, 3], starts=[[0.0]])


def test_a_swing_up_is_learned_from_the_angle_alone(disk_by_angle):
    task, plant, controller = disk_by_angle
    trial = lmg.Trial(steps=200, episodes=1, hold=50, success=lambda x: x[..., 0].abs() > math.pi - 0.05)
    assert lmg.evaluate(controller, task, plant, trial)[0].success_rate.mean == 1
    with pytest.raises(lmg.ExportError, match="has memory"):
        lmg.export_onnx(controller, "unused.onnx")


@needs_compiler
@pytest.mark.parametrize(("name", "first"), [("loop", None), ("fed", None), ("fed", 33.0), ("disk_by_angle", None)])
def test_the_c_code_acts_as_python_does_and_outlasts_bad_input(request, tmp_path, name, first):
    controller = request.getfixturevalue(name)
    controller = controller[-1] if name == "disk_by_angle" else controller
    portable, steps = lmg.Controller(written(controller, tmp_path).contents), np.arange(150)
    (tmp_path / "main.c").write_text(DRIVER)
    subprocess.run(["cc", *FLAGS, "main.c", "controller.c", "-o", "main"], cwd=tmp_path, check=True)
    signals = {"setpoint": np.where(steps < 70, 46.0, 44.0), "exogenous": np.cos(steps / 5)}
    signals = {key: signals[key] for key in controller.system.signals}
    readings = (3.1 if name == "disk_by_angle" else 45) + np.sin(steps / 7) / 20
    rows = np.column_stack([readings, *signals.values()])
    feedback = portable.start()
    expected = [
        feedback(row[:1], None if step or first is None else [first], **dict(zip(signals, row[1:, None], strict=True)))[
            0
        ]
        for step, row in enumerate(rows)
    ]
    bad = np.where(np.eye(rows.shape[1]), [math.nan, 99, math.inf][: rows.shape[1]], rows[20])
    numbers = [math.nan if first is None else first, *np.insert(rows, 20, bad, axis=0).ravel()]
    output = subprocess.run(
        tmp_path / "main", input=" ".join(map(str, numbers)), text=True, capture_output=True, check=True
    )
    status, actions = np.loadtxt(output.stdout.splitlines()).T
    assert status.nonzero()[0].tolist() == list(range(20, 20 + len(bad)))
    assert (actions[status == 1] == actions[19]).all()
    np.testing.assert_allclose(actions[status == 0], expected, atol=2e-3 * np.ptp(expected) + 1e-3)
    if first is None:
        by_step = {name: values[:, None] for name, values in signals.items()}
        share = 0.15 if name == "disk_by_angle" else 0.002  # which has a table
        assert_compiled_acts_alike(controller, readings[:, None], share * np.ptp(expected), **by_step)
        assert_fits_a_cortex_m(controller, tmp_path)


@needs_compiler
@pytest.mark.parametrize(
    "bad",
    [
        {"readings": [[45], [math.nan]]},
        {"readings": [[45], [1e16]]},
        {"readings": [[45, 1], [45, 1]]},
        {"readings": [45]},
        {"readings": "hot"},
        {"setpoint": [[45], [99]]},
        {"exogenous": None},
        {"exogenous": [math.inf]},
        {"applied": [30]},
    ],
)
def test_the_compiled_feedback_raises_what_the_eager_one_does_and_then_goes_on(fed, bad):
    good, messages = {"readings": [[45.0], [46.0]], "exogenous": [0.5]}, []
    for compiled in (False, True):
        disturbed, calm = fed.start(compiled=compiled), fed.start(compiled=compiled)
        assert (disturbed(**good) == calm(**good)).all()
        with pytest.raises(lmg.InputError) as refusal:
            disturbed(**{**good, "setpoint": [50], **bad})
        messages.append(str(refusal.value))
        assert (disturbed(**good) == calm(**good)).all()
    assert messages[0] == messages[1]


def train_on(columns, folder, *arguments):
    (folder / "task").mkdir()
    (folder / "task/process.yaml").write_text(YAML)
    path = save(folder / "log.csv", columns)
    return run(
        "train.py",
        f"--config-dir={folder}",
        "task=process",
        f"data.path={path}",
        f"hydra.run.dir={folder}/run",
        *arguments,
    )


def test_a_run_from_a_log_tells_what_it_found_and_can_be_evaluated_again(tmp_path):
    result = train_on(record(dead_time(), random_steps(800)), tmp_path, "alpha=auto", "export=[c]")
    assert_succeeded(result)
    for words in (
        "dead time (delay) is 4 s and the gain 1",
        "time constant is 12 s",
        "gain margin",
        "Alpha has no effect",
    ):
        assert words in result.out
    assert "a load is added to u" in (tmp_path / "run/report.html").read_text()
    metrics = read_json(tmp_path / "run/metrics.json")
    assert metrics["evaluation"][0]["success_rate"]["mean"] == 1
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "again", "vary={action_delay:[0,12]}"))
    same, late = read_json(tmp_path / "again/metrics.json")["evaluation"]
    assert (same["cost"], late["success_rate"]["mean"]) == (metrics["evaluation"][0]["cost"], 0)


def test_a_log_whose_end_no_model_predicts_gives_no_success_rate(tmp_path):
    loads = np.r_[np.zeros(640), random_steps(160, -90, 90, seed=5)]
    result = train_on(record(dead_time(), random_steps(800, 30, 70), loads), tmp_path, "pictures=false")
    assert_succeeded(result)
    assert_succeeded(again := evaluate(tmp_path / "run", tmp_path / "again"))
    for text, folder in ((result.out, "run"), (again.out, "again")):
        assert "cannot predict" in text
        assert "success" not in text
        assert read_json(tmp_path / folder / "metrics.json")["evaluation"] == []


def test_a_controller_that_fails_on_a_better_model_is_refused(tmp_path):
    """The rig is several times as quick at the top of its set-points, which a linear model cannot see."""
    actions, y = random_steps(1000), [50.0] * 4
    for u in actions[:-4]:
        y.append(y[-1] + (u - y[-1]) * min(math.exp((y[-1] - 50) / 8) / 20, 0.9))
    result = train_on({"y": np.array(y), "u": actions}, tmp_path, "model=linear")
    assert_refused(result, "but not on one that sees a longer past")
    assert not (tmp_path / "run/controller.safetensors").exists()
