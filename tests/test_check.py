"""The check by rollouts, the remedies, and the inputs that are refused before any solve."""

import dataclasses
import math
import subprocess
import sys

import linear_plants
import nonlinear_plants
import numpy as np
import pytest
import torch
from commands import ROOT
from problems import HEATER, WEAK_PENDULUM, closed_loop, heater_model, leaky_tank, weak_pendulum_model

import lmgtorch as lmg
from lmgtorch import hardware
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.solvers.check.rollouts import Standard, roll_out
from lmgtorch.solvers.solve import prepare

UNSTABLE = linear_plants.Regulated(np.array([[1.1]]), np.array([[0.1]]), [1], [0.1], 0.1, [2], [1])
"""The action can bring back exactly the states within ±1."""
TANK = leaky_tank()


@dataclasses.dataclass
class Tampered(lmg.solvers.Solver):
    """A user's solver, whose v is right and whose policy is not."""

    gain: float = 1
    offset: float = 0

    def solve(self, problem):
        answer = lmg.solvers.Riccati().solve(problem)
        law = answer.policy
        policy = LocalLaw(law.system, law.game, law.state + self.offset, law.action, self.gain * law.gain)
        return lmg.solvers.Answer(solver="mine", game=answer.game, value=answer.value, policy=policy, is_global=False)


@pytest.mark.parametrize(
    ("solver", "message"), [(Tampered(gain=-1), "runs away"), (Tampered(offset=0.4), "does not settle")]
)
def test_any_solvers_answer_is_judged_by_what_it_does(solver, message):
    with pytest.raises(lmg.SolveError, match=f"unstable on its own model: the state {message}"):
        lmg.solve(UNSTABLE.task, UNSTABLE.model, solver=solver)
    assert lmg.solve(UNSTABLE.task, UNSTABLE.model, solver=Tampered()).diagnostics.solver == "mine"


def test_the_diagnostics_give_the_true_share_and_costs():
    assert lmg.solve(UNSTABLE.task, UNSTABLE.model).diagnostics.working_share == pytest.approx(0.5, abs=0.02)
    controller = lmg.solve(HEATER, heater_model, starts=[[15.0]])
    found = controller.diagnostics
    own = HEATER.cost(closed_loop(controller, heater_model, [15], found.rollout_steps - 1)).sum()
    idle = sum((6 * (119 / 120) ** step) ** 2 for step in range(found.rollout_steps))
    assert (found.working_share, found.cost, found.idle_cost) == pytest.approx((1, float(own), idle), rel=1e-4)


def test_a_slow_approach_is_timed_and_its_whole_cost_is_known():
    task = on_a_line(-1, 1, lmg.Range(-1, 1), lambda x: x[..., 0] ** 2)
    problem = prepare(task, lambda x, u: x + 0.1 * u, 0, starts=[[0.9]])[0]
    leg = problem.modelled.crossing_steps
    standard = Standard(0, is_captured=lambda x: x[:, 0] < 0.1)
    found = roll_out(problem.modelled, lambda x: -0.1 * x, torch.tensor([[0.9]]).double(), standard, lambda x: x[:, 0])
    steps = leg * math.ceil(math.log(0.1 / 0.9, 0.99) / leg)
    assert (bool(found.works), int(found.steps), steps > problem.check.steps) == (True, steps, True)
    assert float(found.cost + found.later_cost) == pytest.approx(
        0.81 * (1 - 0.99 ** (2 * steps)) / (1 - 0.99**2), rel=1e-3
    )


def test_given_starts_must_work_unless_min_share_allows_otherwise():
    starts = [[-1.5], [-0.5], [0.9], [0.9]]
    with pytest.raises(lmg.SolveError, match=r"works from 75% of the given starts.*too weak.*min_share"):
        lmg.solve(UNSTABLE.task, UNSTABLE.model, starts=starts)
    assert lmg.solve(UNSTABLE.task, UNSTABLE.model, starts=starts, min_share=0.7).diagnostics.working_share == 0.75


def test_the_local_law_is_not_passed_off_as_a_swing_up():
    with pytest.raises(lmg.SolveError, match="local law alone works only near the target"):
        lmg.solve(WEAK_PENDULUM, weak_pendulum_model, solver="riccati")
    controller = lmg.solve(WEAK_PENDULUM, weak_pendulum_model, solver="riccati", starts=[[0.1, 0]])
    assert closed_loop(controller, weak_pendulum_model, [0.1, 0], 200)[-1].abs().max() < 1e-6


def test_a_mode_that_no_action_reaches_is_named():
    plant = linear_plants.Regulated(np.diag([1.05, 0.9]), np.array([[0], [0.1]]), [1, 1], [1], 0.1, [1, 1], [1])
    with pytest.raises(lmg.SolveError, match="no action reaches it"):
        lmg.solve(plant.task, plant.model, resolution=17)


def test_a_task_that_only_a_grid_could_solve_is_refused_at_once_past_six_axes():
    plant = linear_plants.random_plant(7)
    task = dataclasses.replace(plant.task, action=lmg.Space(u=lmg.Choice(-1, 1)))
    with pytest.raises(lmg.SolveError, match=r"not every action is a range.*No grid was tried"):
        lmg.solve(task, lambda x, u: plant.model(x.detach(), u), callback=lambda step: pytest.fail("it was solved"))


def test_auto_lowers_a_default_temperature_and_never_a_given_one():
    """A spike in the cost makes the default temperature far too high, and a kink rules out the local law."""
    task = dataclasses.replace(HEATER, cost=lambda x: (x[..., 0] - 21).abs() + 2e5 * (x[..., 0] < 5.1))
    options = {"starts": [[15.0], [30.0]], "lookahead": 1, "action_nodes": 11, "resolution": 257}
    controller = lmg.solve(task, heater_model, 0, **options)
    assert controller.diagnostics.remedies == (f"a temperature of {controller.game.temperature:.3g}",)
    assert controller.diagnostics.cost < 0.5 * controller.diagnostics.idle_cost
    given = lmg.solve(task, heater_model, 0, temperature=2000, **options)
    assert (given.game.temperature, given.diagnostics.remedies) == (2000, ())
    assert given.diagnostics.cost > 0.8 * given.diagnostics.idle_cost


def test_a_value_function_that_promises_too_much_is_refused():
    class Optimist(lmg.solvers.Solver):
        def solve(self, problem):
            answer = lmg.solvers.Newton().solve(problem)
            answer.value.weights.mul_(1e-3)
            policy = LocalLaw(**answer.policy.law.arguments())
            return dataclasses.replace(answer, policy=policy, step_cost=0, local_law=None)

    with pytest.raises(lmg.SolveError, match="the value function is wrong"):
        lmg.solve(HEATER, heater_model, solver=Optimist(), starts=[[6.0]])


@pytest.mark.parametrize("kind", ["sticky_pendulum", "reactor", "ball_and_beam", "stiffening_chain"])
def test_nonlinear_plants_are_held(kind):
    case = nonlinear_plants.case(kind, 0)
    assert case.errors(lmg.solve(case.task, case.model, starts=case.starts(0))).max() < 0.02


def on_a_line(low, high, action, cost, **others):
    return lmg.Task(state=lmg.Space(x=lmg.Range(low, high)), action=lmg.Space(u=action), dt=0.05, cost=cost, **others)


@pytest.mark.parametrize(
    ("task", "model", "start", "end", "tolerance"),
    [
        (
            on_a_line(-2, 2, lmg.Range(-1, 1), lambda x: (x[..., 0] ** 2 - 1) ** 2),
            lambda x, u: x + 0.05 * u,
            1.2,
            1,
            0.02,
        ),
        (
            on_a_line(-2, 2, lmg.Range(-1, 1), lambda x: (x[..., 0] ** 2 - 1) ** 2),
            lambda x, u: x + 0.05 * u,
            -1.2,
            -1,
            0.02,
        ),
        (
            on_a_line(0, 100, lmg.Range(0, 1), lambda x: (x[..., 0] - 80) ** 2, forbidden=lambda x: x[..., 0] > 75),
            *(lambda x, u: x + 0.05 * (120 * u - x), 20, 72.5, 2.5),
        ),
        (
            on_a_line(18, 26, lmg.Choice(0, 1), lambda x: (x[..., 0] - 22) ** 2),
            *(lambda x, u: x + 0.05 * (10 - x) + 1.5 * u, 19, 22, 0.9),
        ),
        (
            on_a_line(0, 1, lmg.Range(0, 1), lambda x: (x[..., 0] - 0.9) ** 2),
            *(lambda x, u: x + 0.05 * (0.7 * u - x), 0, 0.7, 0.01),
        ),
        (
            on_a_line(-1, 3, lmg.Gaussian(1), lambda x: 0.05 * (x[..., 0] - 1) ** 2),
            *(lambda x, u: x + 0.05 * (u - x), 0, 0.8, 0.1),
        ),
    ],
    ids=["two targets", "the other target", "past a limit", "on and off", "out of reach", "priced holding"],
)
def test_a_right_answer_that_cannot_rest_on_the_cheapest_state_passes(task, model, start, end, tolerance):
    assert float(closed_loop(lmg.solve(task, model), model, [start], 400)[-1]) == pytest.approx(end, abs=tolerance)


def test_a_controller_that_leaves_the_ranges_for_ever_is_refused():
    with pytest.raises(lmg.SolveError, match="runs away"):
        lmg.solve(on_a_line(0, 1, lmg.Range(-1, 1), lambda x: x[..., 0]), lambda x, u: x + 0.05 * u)


def test_cart_pole_v1_is_solved_within_its_own_limits():
    reach = {"position": 2.4, "velocity": 3, "theta": 0.21, "omega": 3.5}
    task = lmg.Task(
        state=lmg.Space(**{name: lmg.Range(-end, end) for name, end in reach.items()}),
        action=lmg.Space(push=lmg.Choice(-1, 1)),
        dt=0.02,
        cost=lambda x: x[..., 0] ** 2 + 10 * x[..., 2] ** 2,
    )
    plant = lmg.plants.Gymnasium(task, "CartPole-v1")
    controller = lmg.solve(task, lmg.dynamics.Linear(task).fit(lmg.collect(task, plant, 500)))
    assert lmg.evaluate(controller, task, plant, lmg.Trial(steps=500, episodes=5))[0].episode_return.mean == 500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"starts": [15.0]}, r"starts must have shape \(n, 1\)"),
        ({"starts": [[40.0]]}, r"row 0 has temperature = 40, and that range is \[5, 35\]"),
        ({"starts": [[math.nan]]}, "must be finite"),
        ({"min_share": 1.5}, "min_share must lie in"),
        ({"solver": "simplex"}, "one of auto, riccati"),
        ({"solver": "riccati", "resolution": 9}, "resolution does not apply to solver=riccati"),
        ({"solver": lmg.solvers.Newton(), "resolution": 9}, "pass resolution to it"),
        ({"resolutoin": 9}, "resolutoin does not apply"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.solve(HEATER, heater_model, **options)


@pytest.mark.parametrize("culprit", ["model", "cost"])
def test_a_function_that_samples_noise_is_refused_before_any_step(culprit):
    def model(x, u):
        return heater_model(x, u) + (culprit == "model") * 0.01 * torch.randn_like(x) * (x > 30)

    task = dataclasses.replace(HEATER, cost=lambda x: HEATER.cost(x) + (culprit == "cost") * torch.rand(len(x)))
    with pytest.raises(lmg.InputError, match=f"the {culprit} gives different results"):
        lmg.solve(task, model, max_steps=20, callback=lambda step: pytest.fail("it was solved"))


@pytest.mark.parametrize(
    ("cost", "where"),
    [
        (lambda x: (x[..., 0] - 40) ** 2, "40"),
        (lambda x: (x[..., 0] - 2).abs(), "2"),
        (lambda x: -(-(((x[..., 0] - 38) / 5) ** 2)).exp(), "38"),
    ],
)
def test_a_target_outside_its_range_is_refused(cost, where):
    with pytest.raises(lmg.InputError, match=rf"lowest near temperature = {where}(\.0\d)?, which is outside its range"):
        lmg.solve(dataclasses.replace(HEATER, cost=cost), heater_model)


def test_a_target_at_the_end_of_its_range_and_a_cost_with_no_target_are_accepted():
    at_end = lmg.solve(dataclasses.replace(HEATER, cost=lambda x: (x[..., 0] - 35) ** 2), heater_model)
    assert float(closed_loop(at_end, heater_model, [30], 300)[-1]) == pytest.approx(35, abs=0.3)
    assert lmg.solve(dataclasses.replace(HEATER, cost=lambda x: -x[..., 0]), heater_model)([20])[0] > 0.95


@pytest.mark.parametrize("discount", [None, 0.99])
def test_a_huge_constant_in_the_cost_changes_no_action(discount):
    plain = dataclasses.replace(HEATER, discount=discount)
    shifted = dataclasses.replace(plain, cost=lambda x: HEATER.cost(x) + 1e10)
    first, second = (lmg.solve(task, heater_model) for task in (plain, shifted))
    x = HEATER.state.scatter(50)
    torch.testing.assert_close(second(x), first(x), atol=0.02, rtol=0)
    moved = second.value([15]) - first.value([15]) if discount else second.average_cost - first.average_cost
    assert moved == pytest.approx(1e12 if discount else 1e10, rel=1e-9)
    with pytest.raises(lmg.InputError, match="subtract the constant"):
        lmg.solve(dataclasses.replace(plain, cost=lambda x: HEATER.cost(x) + 1e17), heater_model)


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: torch.empty(10**15), lmg.TooLargeError, "the model ran out of memory"),
        (lambda: np.empty(10**15), lmg.TooLargeError, "the model ran out of memory"),
        (lambda: torch.ones(2) + torch.ones(3), lmg.InputError, "must match the size"),
    ],
)
def test_only_an_error_about_dtypes_is_retried_in_float32(fail, error, message):
    def model(x, u):
        assert x.dtype == torch.float64
        return fail() if len(x) > 1000 else heater_model(x, u)

    with pytest.raises(error, match=message):
        lmg.solve(HEATER, model, solver="newton")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_a_grid_past_ulimit_is_refused():
    script = """
import psutil, pytest, lmgtorch as lmg
from problems import CARTPOLE
own = psutil.Process()
own.rlimit(psutil.RLIMIT_AS, (own.memory_info().vms + 10**9, psutil.RLIM_INFINITY))
with pytest.raises(lmg.TooLargeError, match="would fit"):
    lmg.solve(CARTPOLE, lmg.plants.CartPole().dynamics, resolution=55)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", check=True)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("0::/pod/job", ("pod", "memory.max", "memory.current", "inactive_file")),
        ("4:memory:/pod/job", ("memory/pod", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_containers_limit_counts_what_its_other_processes_use(tmp_path, monkeypatch, line, names):
    folder, limit, usage, cache = tmp_path / names[0], *names[1:]
    (folder / "job").mkdir(parents=True)
    for name, text in ((f"job/{limit}", "max"), (limit, "9000"), (usage, "7000"), ("memory.stat", f"{cache} 500\n")):
        (folder / name).write_text(text)
    (tmp_path / "own").write_text(f"3:cpu:/other\n{line}\n")
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    assert hardware.free_bytes(hardware.CPU) == 2500
    with pytest.raises(lmg.TooLargeError):
        lmg.solve(TANK.task, TANK.model)
