"""From a task and a model to a checked controller."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from lmgtorch import checks, hardware
from lmgtorch.basis.base import Basis
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.basis.rbf import RBF
from lmgtorch.basis.spline import Spline
from lmgtorch.control.baseline import Baseline
from lmgtorch.control.controller import Controller, Diagnostics
from lmgtorch.control.gaussian import GaussianBaseline
from lmgtorch.dynamics.frozen import FrozenModel, Model
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.solver import newton, paper
from lmgtorch.solver.refinement import refine
from lmgtorch.solver.solution import Problem, Solution, SolverStep, ValueFunction
from lmgtorch.solver.stability import require_stable
from lmgtorch.task import Task


class Method(NamedTuple):
    basis: type[Basis]
    solve: Callable[[Problem, Basis, Baseline, ValueFunction | None, int, Callable[[float], None]], Solution]
    memory: Callable[[Basis, Baseline], int]


MAX_STEPS = 150
METHODS = {
    "spline": Method(Spline, newton.solve, newton.memory),
    "rbf": Method(RBF, newton.solve, newton.memory),
    "paper": Method(PaperBasis, paper.solve, paper.memory),
}


@torch.no_grad()
def solve(
    task: Task,
    model: Model,
    alpha: float = 0.75,
    *,
    temperature: float | None = None,
    solver: str = "spline",
    resolution: int | Sequence[int] | None = None,
    init: Controller | None = None,
    callback: Callable[[SolverStep], None] | None = None,
    max_steps: int = MAX_STEPS,
    device: str | torch.device | None = None,
) -> Controller:
    """Solve the game on `model`, and return its controller.

    Args:
        model: Any module or function `(x, u) -> next x`, batched. A module is copied.
        alpha: Robustness, from 0 to 1.
        temperature: λ. The default is the task's.
        solver: "spline", "rbf" or "paper".
        resolution: Nodes or centres along each state axis. By default it is raised until the answer is accurate.
        init: A controller whose value function is the first guess.
        callback: Called after every step.
        max_steps: The most Newton steps at one resolution.
        device: Where to compute. The default is where the model's tensors are.

    Raises:
        SolveError: The solve did not converge, it is inaccurate between the collocation states,
            or the controller is unstable on `model`.
    """
    game = Game(alpha, task.temperature if temperature is None else temperature, task.discount or 1.0)
    max_steps = checks.whole("max_steps", max_steps, least=1)
    if init is not None and not (isinstance(init, Controller) and init.state == task.state):
        raise InputError(f"init must be a controller for the same state space, {task.state}")
    device = hardware.usable_device(_device_of(model) if device is None else device)
    method, bases, baseline = plan(task, solver, resolution, device)
    problem = Problem(task, FrozenModel(model, task, device), game, device, _cost_scale(task, device))
    steps = 0

    def solve_on(basis: Basis, baseline: Baseline, start: ValueFunction | None) -> Solution:
        def report(residual: float) -> None:
            nonlocal steps
            steps += 1
            if callback is not None:
                callback(SolverStep(steps, residual, str(basis)))

        _require_memory(method, basis, baseline, device)
        return method.solve(problem, basis, baseline, start, max_steps, report)

    solution, measured = refine(problem, solve_on, bases, baseline, None if init is None else init.value)
    controller = Controller(
        task.system,
        game,
        problem.model,
        solution.basis,
        solution.baseline,
        solution.weights,
        solution.average_cost,
        Diagnostics(task.horizon, steps, measured.residual),
    )
    require_stable(problem, controller)
    return controller


def plan(
    task: Task, solver: str, resolution: int | Sequence[int] | None, device: torch.device
) -> tuple[Method, list[Basis], Baseline]:
    """The method, the bases to try and the baseline. Refuses a problem that would not fit in memory."""
    if solver not in METHODS:
        raise InputError(f"unknown solver {solver!r}; choose from {', '.join(METHODS)}")
    method = METHODS[solver]
    resolutions = method.basis.default_resolutions(task.state) if resolution is None else [resolution]
    bases = [method.basis(task.state, counts) for counts in resolutions]
    baseline = GaussianBaseline(task.system, even=task.goal is not None)
    _require_memory(method, bases[0], baseline, device)
    return method, bases, baseline


def _require_memory(method: Method, basis: Basis, baseline: Baseline, device: torch.device) -> None:
    needed = method.memory(basis, baseline)
    hardware.require_memory(needed, f"a solve on a {basis} basis", "lower the resolution", device)


def _cost_scale(task: Task, device: torch.device) -> float:
    x = task.state.scatter(2**14, device)
    in_goal, cost = task.in_goal(x), task.step_cost(x)
    if task.goal is None:
        if cost.max() == cost.min():
            raise InputError(
                "the cost is the same in every state, so there is nothing to control; change it or add a goal"
            )
        return float(cost.max() - cost.min())
    if in_goal.all() or not in_goal.any():
        share = "all" if in_goal.any() else "no noticeable part"
        raise InputError(f"the goal covers {share} of the state ranges; change the goal or the ranges")
    if task.discount is None and cost[~in_goal].min() < 0:
        raise InputError("with a goal and no discount the cost must not be negative, or never arriving would pay")
    if not cost[~in_goal].any():
        raise InputError("the cost is zero everywhere outside the goal, so nothing leads there; give each step a cost")
    return float(cost[~in_goal].abs().max())


def _device_of(model: Model) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    return next((tensor.device for tensor in tensors), hardware.CPU)
