"""The baseline for actions with limits: a distribution π⁰ over a grid of action nodes, and x′ = f(x, u)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from scipy.optimize import brentq
from torch import Tensor

from lmgtorch import checks
from lmgtorch.baselines.base import Baseline, StepTest, Successors, try_each
from lmgtorch.baselines.joint_cost import JointCost
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.hardware import PerDevice
from lmgtorch.regions import RegionMap
from lmgtorch.space import Choice
from lmgtorch.task import System

MOST_NODES = 10_000


class ActionGrid(NamedTuple):
    actions: Float[Tensor, "k action"]
    log_weights: Float[Tensor, " k"]
    costs: Float[Tensor, " k"]
    memberships: Float[Tensor, "range k nodes"]
    """1 where a node has that level along that range."""


class BoundedBaseline(Baseline):
    """Args:
    nodes: The number of nodes along each range. A choice has its own values.
    tilt: π⁰ ∝ exp(tilt·u), with u scaled to [−1, 1]. The default is uniform.
    costs: r at each node, for one step.
    lookahead: The steps for which each node's action is held to reach its successor.
    forbidden: The states that a move pays a multiple of `penalty` for touching.
    joint_cost: What a cost of state and action together adds to `costs`.
    """

    name = "bounded"
    pins_goal = True

    def __init__(
        self,
        system: System,
        nodes: int,
        tilt: Sequence[float] | None = None,
        costs: Sequence[float] | None = None,
        lookahead: int = 1,
        forbidden: RegionMap | None = None,
        penalty: float = 0.0,
        joint_cost: JointCost | None = None,
    ) -> None:
        self.system, axes = system, system.action.axes
        self.nodes = checks.whole("action_nodes", nodes, least=2)
        self.lookahead = checks.whole("lookahead", lookahead, least=1)
        self.choices = [index for index, axis in enumerate(axes) if isinstance(axis, Choice)]
        self.ranges = [index for index in range(len(axes)) if index not in self.choices]
        self._counts = [len(axis.values) if isinstance(axis, Choice) else self.nodes for axis in axes]
        if self.successor_count > MOST_NODES:
            raise InputError(f"{self.successor_count:,} action nodes are more than {MOST_NODES:,}; lower action_nodes")
        self.tilt = [0.0] * len(axes) if tilt is None else list(tilt)
        self.costs = [0.0] * self.successor_count if costs is None else list(costs)
        self.forbidden, self.penalty, self.joint_cost = forbidden, penalty, joint_cost
        self.has_surcharges = forbidden is not None or joint_cost is not None
        self.grid = PerDevice(self._make_grid)

    @property
    def successor_count(self) -> int:
        return math.prod(self._counts)

    def refined(self) -> "BoundedBaseline":
        return self  # the nodes define the game; they approximate nothing

    def successors(self, model: Model, x: Tensor, arrives: StepTest | None = None) -> Successors:
        grid, goes_on, intrusions = self.grid(x), None, None
        start, end = x.unsqueeze(1), try_each(model, x, grid.actions)
        for step in range(self.lookahead):
            if step:
                start, held = self.system.state.confine(end), grid.actions.expand(x.shape[0], -1, -1)
                end = model(start.flatten(0, 1), held.flatten(0, 1)).reshape(end.shape)
            if self.forbidden is not None:
                depth = self.forbidden.intrusion(start, end)
                depth = depth if goes_on is None else depth * goes_on
                intrusions = depth if intrusions is None else intrusions.maximum(depth)
            if arrives is not None:
                goes_on = ~arrives(start, end) if goes_on is None else goes_on & ~arrives(start, end)
        surcharges = None if intrusions is None else self.penalty * intrusions
        if self.joint_cost is not None:
            surcharges = self.lookahead * self.joint_cost(x) + (0 if surcharges is None else surcharges)
        return Successors(end, grid.log_weights, grid.costs, goes_on, surcharges)

    def tilt_toward(self, action: Float[Tensor, " action"]) -> list[float]:
        """The tilt for which the mean of π⁰ is `action`."""
        tilts = []
        for line, wanted in zip(self._lines(action), action.tolist(), strict=True):
            scaled = (2 * line - line.min() - line.max()) / (line.max() - line.min())

            def excess(tilt: float, line: Tensor = line, scaled: Tensor = scaled, wanted: float = wanted) -> float:
                return float((tilt * scaled).softmax(0) @ line) - wanted

            # At this tilt each node weighs e⁴ times the next, so the mean is within 2% of their spacing from the limit.
            most = 2.0 * (len(line) - 1)
            tilts.append(-most if excess(-most) >= 0 else most if excess(most) <= 0 else brentq(excess, -most, most))
        return tilts

    def arguments(self) -> dict[str, Any]:
        names = ("system", "nodes", "tilt", "costs", "lookahead", "forbidden", "penalty", "joint_cost")
        return {name: getattr(self, name) for name in names}

    def _lines(self, like: Tensor) -> list[Tensor]:
        return [
            like.new_tensor(axis.values)
            if isinstance(axis, Choice)
            else torch.linspace(axis.low, axis.high, self.nodes, dtype=like.dtype).to(like.device)
            for axis in self.system.action.axes
        ]

    def _make_grid(self, like: Tensor) -> ActionGrid:
        size, (low, high, _) = len(self._counts), self.system.action.bounds(like)
        actions = torch.cartesian_prod(*self._lines(like)).reshape(-1, size)
        levels = torch.cartesian_prod(*map(torch.arange, self._counts)).reshape(-1, size).T[self.ranges]
        memberships = (levels[..., None] == torch.arange(self.nodes)).to(like)
        log_weights = (like.new_tensor(self.tilt) @ ((2 * actions - low - high) / (high - low)).T).log_softmax(-1)
        return ActionGrid(actions, log_weights, self.lookahead * like.new_tensor(self.costs), memberships)
