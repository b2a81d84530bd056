"""A task on a multilinear grid as a finite problem, which is what the peers solve."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from quantecon.markov import DiscreteDP
from scipy import sparse
from torch import Tensor

import lmgtorch as lmg
from lmgtorch.baselines.base import try_each
from lmgtorch.basis.base import outer_product
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.dynamics.frozen import Model
from lmgtorch.solvers.solve import prepare

DISCOUNT = 0.999  # QuantEcon needs one


class FiniteGrid:
    def __init__(self, task: lmg.Task, model: Model, resolution: Sequence[int], actions: int) -> None:
        started, (axis,) = time.perf_counter(), task.action.axes
        self.model, self.basis = model, Multilinear(task.state, resolution)
        x, self.actions = task.state.grid(resolution), torch.linspace(axis.low, axis.high, actions).double()[:, None]
        self.cost, self.action_cost = task.step_cost(x), task.step_action_cost(x[: len(self.actions)], self.actions)
        self.scale = float(self.cost.max() - self.cost.min() + self.action_cost.max())
        corner, position = self.basis.cell_of(try_each(model, x, self.actions).transpose(0, 1).flatten(0, 1))
        node_of_weight = self.basis.fitter(x.device)(torch.arange(len(x)))
        self.columns = node_of_weight[corner[:, None] + self.basis.corner_offsets(x)].int()
        """For each action and then each state, the nodes around its successor."""
        self.entries = outer_product(torch.stack([1 - position, position], dim=-1).unbind(1))
        self.seconds = time.perf_counter() - started

    def policy(self, values: Tensor, temperature: float = 1e-9) -> Callable[[Tensor], Tensor]:
        """One step ahead. With no temperature it takes the best action."""
        weights = self.basis.fitter(values.device)(values.double())

        def act(x: Tensor) -> Tensor:
            ahead = self.basis.value(weights, try_each(self.model, x, self.actions).flatten(0, 1)).view(len(x), -1)
            return (-(ahead + self.action_cost) / temperature).softmax(-1) @ self.actions

        return act


@torch.no_grad()
def seconds_of_grid(task: lmg.Task, model: Model, temperature: float, **options: Any) -> float:
    """The part of `lmg.solve` at α = 0 that the peers do too: the tables and the iterations."""
    problem, solver = prepare(
        task, model, 0, temperature=temperature, solver="value_iteration", local_law=False, **options
    )
    assert problem.target.rest is not None  # the search for it is counted with the local law
    started = time.perf_counter()
    solver.solve(problem)
    return time.perf_counter() - started


@cache
def _compile() -> None:
    DiscreteDP(np.zeros(2), sparse.csr_matrix(np.eye(2)), 0.9, np.arange(2), np.zeros(2, int)).solve("mpi")


def quantecon_values(grid: FiniteGrid, tolerance: float = 1e-3) -> tuple[Tensor, float]:
    """By modified policy iteration, stopped by the same span as the others. Its compile time is not counted."""
    _compile()
    started, states, actions = time.perf_counter(), len(grid.cost), len(grid.actions)
    by_state = (
        part.unflatten(0, (actions, states)).transpose(0, 1).flatten().numpy() for part in (grid.entries, grid.columns)
    )
    matrix = sparse.csr_matrix(
        (*by_state, grid.entries.shape[1] * np.arange(states * actions + 1)), (states * actions, states)
    )
    rewards = -(grid.cost[:, None] + grid.action_cost).flatten().numpy()
    problem = DiscreteDP(
        rewards, matrix, DISCOUNT, np.arange(states).repeat(actions), np.tile(np.arange(actions), states)
    )
    values = problem.solve("mpi", epsilon=tolerance * grid.scale * DISCOUNT / (1 - DISCOUNT), max_iter=10_000).v
    return -torch.as_tensor(values), grid.seconds + time.perf_counter() - started
