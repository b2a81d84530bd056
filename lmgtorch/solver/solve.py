"""From a task and a model to a checked controller."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import nn

from lmgtorch import checks, hardware
from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline
from lmgtorch.control.controller import Controller, Diagnostics
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.solver.accuracy import require_proof
from lmgtorch.solver.checkpoint import SECONDS, Checkpoints
from lmgtorch.solver.closed_loop import try_in_closed_loop
from lmgtorch.solver.horizon import LONG_HORIZON, without_discount
from lmgtorch.solver.planning import Plan
from lmgtorch.solver.posing import pose
from lmgtorch.solver.refinement import refine
from lmgtorch.solver.solution import Problem, Resources, Solution, SolverStep, ValueFunction
from lmgtorch.task import Task

MAX_STEPS = 150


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
    lookahead: int | None = None,
    init: Controller | None = None,
    callback: Callable[[SolverStep], None] | None = None,
    max_steps: int = MAX_STEPS,
    device: str | torch.device | None = None,
    memory_gb: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = SECONDS,
) -> Controller:
    """Solve the game on `model`, and return its controller.

    Args:
        model: Any module or function `(x, u) -> next x`, batched. A module is copied.
        alpha: Robustness, from 0 to 1.
        temperature: λ. The default is the task's.
        solver: "multilinear", "spline", "rbf" or "paper". The default is the first with limits, else the second.
        resolution: Nodes or centres along each state axis. By default it is raised until the answer is accurate.
        action_nodes: Nodes along each action axis that is not a Choice.
        lookahead: With limits, the steps for which an action is held when planning. The default suits the grid.
        init: A controller whose value function is the first guess.
        callback: Called after every step.
        max_steps: The most steps at one resolution.
        device: Where to compute. The default is where the model's tensors are.
        memory_gb: What the solve may take. The default is all that is free.
        checkpoint: A folder in which a long solve keeps its progress, and from which the same one resumes.
        checkpoint_seconds: The least time between two saves.

    Raises:
        SolveError: The solve did not converge, it is inaccurate between the collocation states,
            or on `model` the controller is unstable or does not reach the goal.
    """
    max_steps = checks.whole("max_steps", max_steps, least=1)
    if init is not None and not (isinstance(init, Controller) and init.state == task.state):
        raise InputError(f"init must be a controller for the same state space, {task.state}")
    device = hardware.usable_device(_device_of(model) if device is None else device)
    resources = checked_resources(device, memory_gb, checkpoint, checkpoint_seconds)
    plan = Plan(task, solver, resolution, action_nodes, lookahead, resources)
    problem, baseline = pose(task, model, plan.bases[0], plan.baseline, plan.lookahead, alpha, temperature, resources)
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

        if basis is not plan.bases[0] or not steps:  # once it is being solved, what it holds no longer counts as free
            plan.require_memory(basis, baseline)
        return plan.method(basis).solve(posed, basis, baseline, start, max_steps, report)

    found, measured = refine(
        problem, partial(solve_on, problem), plan.bases, baseline, None if init is None else init.value
    )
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
        task.in_goal(
            solution.basis.nodes(device) if needs_goal_nodes else solution.weights.new_empty(0, len(task.state))
        ),
        solution.average_cost / baseline.lookahead,
        Diagnostics(task.horizon, steps, measured.residual, cut_at),
    )
    controller.diagnostics = controller.diagnostics._replace(reaches_goal=try_in_closed_loop(problem, controller))
    require_proof(problem, measured, found, controller.diagnostics.reaches_goal)
    return controller


def checked_resources(
    device: torch.device, memory_gb: float | None, checkpoint: str | os.PathLike[str] | None, seconds: float
) -> Resources:
    budget = None if memory_gb is None else 1e9 * checks.positive("memory_gb", memory_gb)
    seconds = checks.finite("checkpoint_seconds", seconds)
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    if folder is not None and not folder.is_dir():
        raise InputError(f"checkpoint must be a folder that exists, not {folder}")
    return Resources(device, budget, None if folder is None else Checkpoints(folder, seconds))


def _device_of(model: Model) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    return next((tensor.device for tensor in tensors), hardware.CPU)
