"""From a task and a model to a checked controller."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from lmgtorch import checks, hardware
from lmgtorch.basis.base import Basis
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.basis.rbf import RBF
from lmgtorch.basis.spline import Spline
from lmgtorch.control.baseline import Baseline
from lmgtorch.control.controller import Controller, Diagnostics
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.solver import newton, paper
from lmgtorch.solver.closed_loop import try_in_closed_loop
from lmgtorch.solver.horizon import LONG_HORIZON, without_discount
from lmgtorch.solver.posing import plain_baseline, pose
from lmgtorch.solver.refinement import refine
from lmgtorch.solver.solution import Problem, Solution, SolverStep, ValueFunction
from lmgtorch.task import Task


class Method(NamedTuple):
    basis: type[Basis]
    solve: Callable[[Problem, Basis, Baseline, ValueFunction | None, int, Callable[[float], None]], Solution]
    memory: Callable[[Basis, Baseline], int]


MAX_STEPS = 150
METHODS = {
    "spline": Method(Spline, newton.solve, newton.memory),
    "multilinear": Method(Multilinear, newton.solve, newton.memory),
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
    solver: str = "auto",
    resolution: int | Sequence[int] | None = None,
    action_nodes: int | None = None,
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
        solver: "multilinear", "spline", "rbf" or "paper". The default is the first with limits, else the second.
        resolution: Nodes or centres along each state axis. By default it is raised until the answer is accurate.
        action_nodes: Nodes along each action axis that is not a Choice.
        init: A controller whose value function is the first guess.
        callback: Called after every step.
        max_steps: The most Newton steps at one resolution.
        device: Where to compute. The default is where the model's tensors are.

    Raises:
        SolveError: The solve did not converge, it is inaccurate between the collocation states,
            or on `model` the controller is unstable or does not reach the goal.
    """
    max_steps = checks.whole("max_steps", max_steps, least=1)
    if init is not None and not (isinstance(init, Controller) and init.state == task.state):
        raise InputError(f"init must be a controller for the same state space, {task.state}")
    device = hardware.usable_device(_device_of(model) if device is None else device)
    method, bases, baseline = plan(task, solver, resolution, action_nodes, device)
    problem, baseline = pose(task, model, baseline, alpha, temperature, device)
    steps = 0

    def solve_on(
        posed: Problem,
        basis: Basis,
        baseline: Baseline,
        start: ValueFunction | None,
        watch: Callable[[float], None] | None = None,
    ) -> Solution:
        def report(residual: float) -> None:
            nonlocal steps
            steps += 1
            if callback is not None:
                callback(SolverStep(steps, residual, str(basis)))
            if watch is not None:
                watch(residual)

        _require_memory(method, basis, baseline, device)
        return method.solve(posed, basis, baseline, start, max_steps, report)

    found, measured = refine(problem, partial(solve_on, problem), bases, baseline, None if init is None else init.value)
    solution, cut_at = found, None
    if task.bounded and task.discount is None:
        exact = without_discount(
            problem, lambda posed, watch: solve_on(posed, found.basis, found.baseline, found.value, watch)
        )
        solution, cut_at = (found, LONG_HORIZON) if exact is None else (exact, None)

    needs_goal_nodes = task.goal is not None and not baseline.reads_goal_from_value
    controller = Controller(
        task.system,
        dataclasses.replace(problem.game, discount=task.discount or 1.0),
        problem.model,
        solution.basis,
        solution.baseline,
        solution.weights,
        task.in_goal(solution.basis.nodes(device)[: None if needs_goal_nodes else 0]),
        solution.average_cost,
        Diagnostics(task.horizon, steps, measured.residual, cut_at),
    )
    controller.diagnostics = controller.diagnostics._replace(reaches_goal=try_in_closed_loop(problem, controller))
    return controller


def plan(
    task: Task, solver: str, resolution: int | Sequence[int] | None, action_nodes: int | None, device: torch.device
) -> tuple[Method, list[Basis], Baseline]:
    """The method, the bases to try and the baseline. Refuses a problem that would not fit in memory."""
    # Eq. 12 needs a smooth gradient, and the paper's least squares know only its own baseline.
    suitable = ["multilinear", "spline", "rbf"] if task.bounded else ["spline", "rbf", "paper"]
    if solver not in ("auto", *suitable):
        kind = "actions with limits" if task.bounded else "Gaussian actions"
        raise InputError(f"solver {solver!r} does not apply to {kind}; choose from auto, {', '.join(suitable)}")
    method = METHODS[suitable[0] if solver == "auto" else solver]
    resolutions = method.basis.default_resolutions(task.state) if resolution is None else [resolution]
    bases = [method.basis(task.state, counts) for counts in resolutions]
    baseline = plain_baseline(task, action_nodes)
    _require_memory(method, bases[0], baseline, device)
    return method, bases, baseline


def _require_memory(method: Method, basis: Basis, baseline: Baseline, device: torch.device) -> None:
    needed = method.memory(basis, baseline)
    hardware.require_memory(needed, f"a solve on a {basis} basis", "lower the resolution", device)


def _device_of(model: Model) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    return next((tensor.device for tensor in tensors), hardware.CPU)
