import dataclasses
import math
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from commands import ROOT, assert_refused, assert_succeeded, evaluate, read_json, train
from problems import HEATER, WEAK_PENDULUM, closed_loop, weak_pendulum_model
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp
from torch.overrides import TorchFunctionMode

import lmgtorch as lmg
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.solvers.grid import compact_table, successor_table, value_iteration
from lmgtorch.solvers.grid.actions import actions_of
from lmgtorch.solvers.grid.backup import Backup
from lmgtorch.solvers.grid.equation import Equation
from lmgtorch.solvers.grid.matrix_table import MatrixTable
from lmgtorch.solvers.solve import prepare

CARTS = lmg.Task(
    state=lmg.Space(a=lmg.Range(-1, 1), b=lmg.Range(-1, 1), da=lmg.Range(-2, 2), db=lmg.Range(-2, 2)),
    action=lmg.Space(force=lmg.Range(-3, 3)),
    dt=0.1,
    cost=lambda x: x[..., 0] ** 2 + x[..., 1] ** 2,
    action_cost=lambda u: 0.001 * u[..., 0] ** 2,
)
SMALL = (7, 7, 7, 7)
HORIZONS = {
    "average": {},
    "discounted": {"discount": 0.95},
    "exit": {"goal": lambda x: x[..., 0].abs() < 0.4, "discount": 0.99},
}

needs_cpp_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")


def carts_model(x, u):
    """Two carts joined by a spring; the force acts on the first."""
    a, b, da, db = x.unbind(-1)
    da, db = da + 0.1 * (u[..., 0] + 2 * (b - a)), db + 0.1 * (2 * (a - b) - 0.5 * db)
    return torch.stack([a + 0.1 * da, b + 0.1 * db, da, db], dim=-1)


def plain_values(task, alpha, temperature, lookahead):
    """Value iteration on SciPy's interpolation."""
    lines = [np.linspace(axis.low, axis.high, count) for axis, count in zip(task.state.axes, SMALL, strict=True)]
    x, actions = task.state.grid(SMALL), torch.linspace(-3, 3, 5).double()
    ahead, goes_on, free = x.expand(5, -1, -1), True, ~task.in_goal(x).numpy()
    for _ in range(lookahead):
        ahead = task.state.confine(carts_model(ahead, actions[:, None, None].expand(-1, len(x), 1)))
        goes_on = goes_on & ~task.in_goal(ahead.flatten(0, 1)).view(5, -1).numpy()
    cost, prices = lookahead * task.cost(x).numpy(), lookahead * 0.001 * actions[:, None].numpy() ** 2
    v, change, exponent = np.zeros(len(x)), np.array([0, 1]), (alpha - 1) / temperature
    while np.ptp(change) > 1e-6 or (task.discount and np.abs(change).max() > 1e-6):
        later = RegularGridInterpolator(lines, v.reshape(SMALL))(ahead.numpy())
        outcomes = prices + (task.discount or 1) ** lookahead * goes_on * later
        soft = (logsumexp(exponent * outcomes, 0) - math.log(5)) / exponent if exponent else outcomes.mean(0)
        change = free * (cost + soft) - v
        v = v + change
    return (v, 0) if task.discount else (v - v.min(), change.mean() / lookahead)


@pytest.mark.parametrize(("alpha", "lookahead"), [(0, 1), (0.8, 3), (1, 2)])
@pytest.mark.parametrize("horizon", HORIZONS)
def test_value_iteration_reaches_what_plain_iteration_does(monkeypatch, horizon, alpha, lookahead):
    monkeypatch.setattr(value_iteration, "_COARSEST", 1000)
    task = dataclasses.replace(CARTS, **HORIZONS[horizon])
    options = {"temperature": 0.1, "resolution": SMALL, "lookahead": lookahead, "tolerance": 1e-7, "min_share": 0}
    values, average = plain_values(task, alpha, 0.1, lookahead)
    monkeypatch.setattr(compact_table, "_FUSED", compact_table._kernel)
    for most in (10**8, 0):
        monkeypatch.setattr(value_iteration, "MOST_STORED_ENTRIES", most)
        controller = lmg.solve(task, carts_model, alpha, solver="value_iteration", local_law=False, **options)
        assert controller.value(task.state.grid(SMALL).numpy()) == pytest.approx(values, abs=2e-3, rel=2e-4)
        assert controller.average_cost == pytest.approx(average, abs=1e-4)


@pytest.mark.parametrize(
    "changes", [{}, {"goal": lambda x: x[..., 0].abs() < 0.3}, {"forbidden": lambda x: x[..., 1] > 6}]
)
def test_value_iteration_agrees_with_newton_around_an_angle(changes):
    task, x = dataclasses.replace(WEAK_PENDULUM, **changes), WEAK_PENDULUM.state.scatter(300)
    newton, iterated = (
        lmg.solve(task, weak_pendulum_model, solver=solver, resolution=(48, 49), tolerance=1e-8, local_law=False)
        for solver in ("newton", "value_iteration")
    )
    torch.testing.assert_close(iterated.value(x), newton.value(x), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("alpha", [0, 1])
def test_value_iteration_agrees_with_newton_on_a_plant_that_takes_thousands_of_steps(alpha):
    def slow(x, u):
        return x + (10 - x + 40 * u) / 3000

    problem, x = prepare(HEATER, slow, alpha)[0], HEATER.state.scatter(50)
    newton, iterated = (
        kind(resolution=201, tolerance=1e-8, local_law=False).solve(problem)
        for kind in (lmg.solvers.Newton, lmg.solvers.ValueIteration)
    )
    assert (iterated.cut_at, newton.cut_at) == (None, None)
    torch.testing.assert_close(iterated.value(x), newton.value(x), atol=0.1, rtol=1e-4)
    assert iterated.residual == pytest.approx(newton.residual, rel=0.01)


def test_the_average_cost_with_a_cut_horizon_is_what_a_backup_adds_to_v():
    def slow(x, u):
        return x + (10 - x + 40 * u) / 3000

    problem, basis = prepare(HEATER, slow, 0.75)[0], Multilinear(HEATER.state, 513)
    game, baseline = dataclasses.replace(problem.game, discount=0.9999), actions_of(HEATER).baseline(problem, basis)
    equation = Equation(problem.modelled, game, problem.modelled.costs.scale, tolerance=1e-3)
    found = lmg.solvers.ValueIteration().method()(equation, basis, baseline, None, 50, lambda size: None)
    x = basis.nodes(equation.device)
    added = Backup(equation, basis, baseline, x, reused=False)(found.weights) - found(x)
    assert added.tolist() == pytest.approx([found.average_cost] * len(x), abs=1e-3 * equation.cost_scale)


class Waits(TorchFunctionMode):
    """Counts the calls that would make a GPU's host wait for it."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_wait = function.__name__ in ("item", "tolist", "cpu", "nonzero", "__bool__", "__float__", "__int__")
        self.count += is_wait and sys._getframe(1).f_code.co_name != "_least_squares"  # which works on the host
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("solver", [lmg.solvers.Newton, lmg.solvers.ValueIteration])
def test_the_inner_loops_do_not_wait_for_the_device(solver):
    problem = prepare(WEAK_PENDULUM, weak_pendulum_model, 0.75)[0]
    assert problem.target.rest is not None
    with Waits() as waits:
        solver(resolution=(48, 49), tolerance=1e-6, local_law=False).solve(problem)
    assert 10 < waits.count < 200  # against some hundreds of products with the chain


@pytest.mark.parametrize("changes", [{}, {"goal": lambda x: (x[..., :2].abs() < 0.3).all(-1)}])
def test_states_with_no_way_back_do_not_stop_value_iteration(changes):
    def tipping(x, u):
        return carts_model(x, u) + 0.1 * (x[..., :1] > 0.7) * x.new_tensor([0, 0, 20, 0])

    controller = lmg.solve(dataclasses.replace(CARTS, **changes), tipping, 0.5, resolution=(13, 13, 11, 11))
    assert controller.diagnostics.cut_at == 10_000
    assert controller.value([1, 0, 2, 0]) > 100 * controller.value([-0.5, 0, 0, 0])


@needs_cpp_compiler
def test_the_compiled_kernel_gives_what_the_matrix_does(monkeypatch):
    monkeypatch.setattr(successor_table, "_CHUNK", {"cpu": 7001})
    problem, basis = prepare(CARTS, carts_model, 0.75)[0], Multilinear(CARTS.state, 9)
    equation = Equation(problem.modelled, problem.game, cost_scale=2, tolerance=1e-3)
    baseline, values = actions_of(CARTS).baseline(problem, basis), CARTS.cost(basis.nodes("cpu")).sin()
    compact, matrix = (kind(equation, basis, baseline) for kind in (compact_table.CompactTable, MatrixTable))
    torch.testing.assert_close(
        *(each.measure(equation, values).change for each in (compact, matrix)), atol=1e-4, rtol=0
    )
    with torch.profiler.profile() as profile:
        compact.measure(equation, values)
    operations = {event.key.split(":")[0] if "Compiled" in event.key else event.key for event in profile.events()}
    assert ("Torch-Compiled Region" in operations, "aten::exp_" in operations) == (True, False)


def test_a_lookahead_survives_saving(tmp_path):
    controller, x = lmg.solve(CARTS, carts_model, resolution=9, lookahead=3), CARTS.state.scatter(50)
    controller.save(tmp_path / "controller")
    assert torch.equal(lmg.load(tmp_path / "controller", model=carts_model)(x), controller(x))


def test_a_grid_past_the_budget_is_refused_with_one_that_fits():
    with pytest.raises(lmg.TooLargeError, match="would fit") as refusal:
        lmg.solve(CARTS, carts_model, resolution=200, memory_gb=0.05)
    fitting = list(map(int, re.search(r"\[(.*)\]", str(refusal.value))[1].split(",")))
    assert lmg.solve(CARTS, carts_model, resolution=fitting, memory_gb=0.05).value_function.resolution == tuple(fitting)
    with pytest.raises(lmg.TooLargeError):
        lmg.solve(CARTS, carts_model, resolution=[count + 2 for count in fitting], memory_gb=0.05)


class KilledError(Exception):
    pass


def interrupted(folder, model=carts_model):
    def kill(step):
        if step.step == 2:
            raise KilledError

    with pytest.raises(KilledError):
        lmg.solve(CARTS, model, resolution=9, checkpoint=folder, checkpoint_seconds=0, callback=kill)


@pytest.fixture
def backups(monkeypatch):
    monkeypatch.setattr(value_iteration.ValueIteration, "default_tolerance", 1e-9)
    calls, real = [], successor_table.SuccessorTable._iterate
    monkeypatch.setattr(successor_table.SuccessorTable, "_iterate", lambda *given: calls.append(1) or real(*given))
    return calls


def test_a_solve_resumes_to_the_same_bits(tmp_path, backups):
    whole = lmg.solve(CARTS, carts_model, resolution=9)
    in_all = len(backups)
    interrupted(tmp_path)
    backups.clear()
    resumed = lmg.solve(CARTS, carts_model, resolution=9, checkpoint=tmp_path)
    assert torch.equal(resumed.value_function.weights, whole.value_function.weights)
    assert (resumed.diagnostics, len(backups) <= in_all - 3) == (whole.diagnostics, True)


@pytest.mark.parametrize("fault", ["another model", "another alpha", "renamed", "damaged"])
def test_a_wrong_checkpoint_is_never_resumed(tmp_path, backups, fault):
    alpha = 0.5 if fault == "another alpha" else 0.75
    whole = lmg.solve(CARTS, carts_model, alpha, resolution=9)
    in_all = len(backups)
    interrupted(
        tmp_path, (lambda x, u: carts_model(x, 0.99 * u)) if fault in ("another model", "renamed") else carts_model
    )
    (file,) = tmp_path.iterdir()
    if fault == "renamed":
        interrupted(tmp_path)
        file.replace(next(other for other in tmp_path.iterdir() if other != file))
    elif fault == "damaged":
        file.write_bytes(file.read_bytes()[:-1] + b"x")
    backups.clear()
    assert torch.equal(
        lmg.solve(CARTS, carts_model, alpha, resolution=9, checkpoint=tmp_path).value_function.weights,
        whole.value_function.weights,
    )
    assert len(backups) == in_all


def test_the_cart_pole_obeys_its_equations_of_motion():
    x, u = torch.tensor([[0.3, 2.0, -1.0, 3.0]]).double(), torch.tensor([[4.0]]).double()
    accelerations = ((lmg.plants.CartPole(dt=1e-7).dynamics(x, u) - x) / 1e-7)[0, 2:].numpy()
    coupling = 0.1 * 0.5 * math.cos(2)
    inertia = [[1.1, coupling], [coupling, 0.1 * 0.5**2 * 4 / 3]]
    forces = [4 + 0.1 * 0.5 * 3**2 * math.sin(2), 0.1 * 9.8 * 0.5 * math.sin(2)]
    assert inertia @ accelerations == pytest.approx(forces, rel=1e-5)


def test_a_killed_run_resumes_and_swings_the_cart_pole_up(tmp_path):
    overrides = [
        "task=cartpole",
        "model=exact",
        "solver.checkpoint_seconds=0",
        "pictures=false",
        "task.trial.episodes=10",
    ]
    command = [sys.executable, ROOT / "train.py", *overrides, f"hydra.run.dir='{tmp_path / 'run'}'"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not any(tmp_path.glob("run/checkpoint-*")):
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(signal.SIGSTOP)  # stopped, and so still alive
            assert_refused(train(tmp_path / "run", *overrides, "overwrite=true"), "another command is writing")
        finally:
            process.kill()
    assert_refused(train(tmp_path / "run", *overrides, "alpha=0"), "already holds a run")
    assert_succeeded(train(tmp_path / "run", *overrides))
    assert not any(tmp_path.glob("run/checkpoint-*"))
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "out", "vary={l:[0.6,5]}", "episodes=10"))
    rates = [plant["success_rate"]["mean"] for plant in read_json(tmp_path / "out/metrics.json")["evaluation"]]
    assert rates == [1, 0]


def linked(inertia, forces, dt):
    """A model of two coupled joints, by semi-implicit Euler steps."""

    def model(x, u):
        q, w = x.chunk(2, dim=-1)
        for _ in range(2):
            (a, b, d), (f, g) = inertia(q[..., 1].sin(), q[..., 1].cos()), forces(q, *w.unbind(-1), u[..., 0])
            w = w + dt / 2 * torch.stack([d * f - b * g, a * g - b * f], dim=-1) / (a * d - b * b)[..., None]
            q = q + dt / 2 * w
        return torch.cat([q, w], dim=-1)

    return model


def test_the_defaults_bring_an_acrobot_to_its_goal():
    def forces(q, first, second, u):
        outer, coupling = 4.9 * q.sum(-1).sin(), 0.5 * q[..., 1].sin()
        return 14.7 * q[..., 0].sin() + outer + coupling * (
            2 * first + second
        ) * second, u + outer - coupling * first**2

    model = linked(lambda sin, cos: (3.5 + cos, 1.25 + 0.5 * cos, 1.25), forces, 0.1)
    task = lmg.Task(
        state=lmg.Space(first=lmg.Angle(), second=lmg.Angle(), dfirst=lmg.Range(-8, 8), dsecond=lmg.Range(-14, 14)),
        action=lmg.Space(torque=lmg.Range(-2, 2)),
        dt=0.1,
        cost=lambda x: 1 + 0 * x[..., 0],
        goal=lambda x: x[..., 0].cos() + (x[..., 0] + x[..., 1]).cos() > 1,
    )
    assert task.in_goal(closed_loop(lmg.solve(task, model), model, [3.1, 0, 0, 0], 200)).any()
