"""Pose a task as a problem for a solver: its scale of cost, its game and its baseline."""

import dataclasses

import torch

from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline
from lmgtorch.control.bounded import BoundedBaseline
from lmgtorch.control.gaussian import GaussianBaseline
from lmgtorch.dynamics.frozen import FrozenModel, Model
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.solver.horizon import LONG_HORIZON
from lmgtorch.solver.lookahead import default_lookahead
from lmgtorch.solver.set_point import holding_tilt
from lmgtorch.solver.solution import Problem, Resources
from lmgtorch.task import Task

_DEFAULT_TEMPERATURE = 0.01  # of the largest one-step cost


def plain_baseline(task: Task, action_nodes: int | None) -> Baseline:
    """The baseline before the model is known."""
    if not task.bounded:
        return GaussianBaseline(task.system, action_nodes, even=task.goal is not None)
    actions = BoundedBaseline(task.system, action_nodes).actions(torch.zeros((), dtype=torch.float64))
    return BoundedBaseline(task.system, action_nodes, costs=task.step_action_cost(actions).tolist())


def pose(
    task: Task,
    model: Model,
    basis: Basis,
    baseline: Baseline,
    lookahead: int | None,
    alpha: float,
    temperature: float | None,
    resources: Resources,
) -> tuple[Problem, Baseline]:
    device = resources.device
    scale = cost_scale(task, baseline, device)
    if temperature is None:
        temperature = task.temperature or (_DEFAULT_TEMPERATURE * scale if task.bounded else 1.0)
    game = Game(alpha, temperature, task.discount or (1 - 1 / LONG_HORIZON if task.bounded else 1.0))
    problem = Problem(task, FrozenModel(model, task, device), game, resources, scale)
    if not isinstance(baseline, BoundedBaseline):
        return problem, baseline
    tilt = holding_tilt(problem, baseline) if task.goal is None else None
    steps = lookahead or default_lookahead(problem, basis, baseline)
    return (
        dataclasses.replace(problem, cost_scale=steps * scale),
        BoundedBaseline(task.system, baseline.nodes, tilt, baseline.costs, steps),
    )


def cost_scale(task: Task, baseline: Baseline, device: torch.device) -> float:
    x = task.state.scatter(2**16, device)
    action_costs = x.new_tensor(baseline.costs if isinstance(baseline, BoundedBaseline) else [0.0])
    in_goal, forbidden = task.in_goal(x), task.is_forbidden(x)
    if task.goal is not None and not (in_goal & ~forbidden).any():
        raise InputError(
            "the goal is unreachable: it covers no noticeable part of the allowed states within the ranges"
        )
    cost = task.step_cost(x)[~in_goal & ~forbidden]
    if not len(cost):
        raise InputError("the goal and the forbidden states cover all of the state ranges; change them or the ranges")
    lowest, highest = float(cost.min() + action_costs.min()), float(cost.max() + action_costs.max())
    if task.goal is None:
        if highest == lowest and not forbidden.any():
            raise InputError(
                "the cost is the same in every state, so there is nothing to control; change it or add a goal"
            )
        return highest - lowest or 1.0
    if task.discount is None and lowest < 0:
        raise InputError("with a goal and no discount the cost must not be negative, or never arriving would pay")
    if lowest == highest == 0:
        raise InputError("the cost is zero everywhere outside the goal, so nothing leads there; give each step a cost")
    return max(highest, -lowest)
