"""The baseline for actions with limits: π⁰ over a grid of action nodes, and x′ = f(x, u).

The controller weighs each node by π⁰(u)·exp(−(r(u) + γ·v(f(x, u)))/λ). A range gets the weighted mean, which
cannot leave it, and a choice gets the best node's value. The model need not be linear in u.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline, Successors, try_each
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.hardware import PerDevice
from lmgtorch.space import Choice
from lmgtorch.task import System

# Nodes along each range, by the number of action axes.
_DEFAULT_NODES, _DEFAULT_NODES_ON_LARGE_GRIDS = {1: 11, 2: 5}, {1: 5}
MOST_NODES = 10_000


class _Grid(NamedTuple):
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
    """

    name = "bounded"
    reads_goal_from_value = True

    def __init__(
        self,
        system: System,
        nodes: int | None = None,
        tilt: Sequence[float] | None = None,
        costs: Sequence[float] | None = None,
        lookahead: int = 1,
    ) -> None:
        self.lookahead = checks.whole("lookahead", lookahead, least=1)
        self.system, axes = system, system.action.axes
        default = (_DEFAULT_NODES_ON_LARGE_GRIDS if system.state.is_large else _DEFAULT_NODES).get(len(axes), 3)
        self.nodes = default if nodes is None else checks.whole("action_nodes", nodes, least=2)
        self._choices = [index for index, axis in enumerate(axes) if isinstance(axis, Choice)]
        self._ranges = [index for index in range(len(axes)) if index not in self._choices]
        self._counts = [len(axis.values) if isinstance(axis, Choice) else self.nodes for axis in axes]
        if self.successor_count > MOST_NODES:
            raise InputError(f"{self.successor_count:,} action nodes are more than {MOST_NODES:,}; lower action_nodes")
        self.tilt = [0.0] * len(axes) if tilt is None else list(tilt)
        self.costs = [0.0] * self.successor_count if costs is None else list(costs)
        self._grid = PerDevice(self._make_grid)

    @property
    def successor_count(self) -> int:
        return math.prod(self._counts)

    def refined(self) -> "BoundedBaseline":
        return self  # the nodes define the game; they approximate nothing

    def actions(self, like: Tensor) -> Float[Tensor, "k action"]:
        return self._grid(like).actions

    def log_prior(self, tilt: Float[Tensor, "*batch action"]) -> Float[Tensor, "*batch k"]:
        """log π⁰ for any tilt."""
        return self._log_prior(self.actions(tilt), tilt)

    def successors(self, model: Model, x: Tensor) -> Successors:
        grid = self._grid(x)
        states = try_each(model, x, grid.actions)
        for _ in range(self.lookahead - 1):
            held = grid.actions.expand(x.shape[0], -1, -1).flatten(0, 1)
            states = model(self.system.state.confine(states).flatten(0, 1), held).reshape(states.shape)
        return Successors(states, grid.log_weights, grid.costs)

    def control(self, model: Model, game: Game, basis: Basis, weights: Tensor, x: Tensor) -> Tensor:
        grid, outcomes = self._grid(x), self._outcomes(model, game, basis, weights, x)
        if self._choices:
            # π⁰ stays out of this: its tilt is there to centre a mean, and would move a switching point off the target.
            chosen = grid.actions[outcomes.argmin(-1)][:, self._choices]
            differs = (grid.actions[:, self._choices] != chosen[:, None]).any(-1)
            outcomes = torch.where(differs & outcomes.isfinite(), math.inf, outcomes)
        shares = game.control_tilt(outcomes, grid.log_weights)
        action = (_commit_to_one_side(shares, grid) if self._ranges else shares) @ grid.actions
        if self._choices:  # exactly the listed value, unless the model gave NaN
            action[:, self._choices] = chosen + 0 * action[:, self._choices]
        return action

    def disturbance(self, model: Model, game: Game, basis: Basis, weights: Tensor, x: Tensor) -> Tensor:
        grid, outcomes = self._grid(x), self._outcomes(model, game, basis, weights, x)
        return (
            game.joint_tilt(outcomes, grid.log_weights) - game.control_tilt(outcomes, grid.log_weights)
        ) @ grid.actions

    def arguments(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "tilt": self.tilt, "costs": self.costs, "lookahead": self.lookahead}

    def _outcomes(self, model: Model, game: Game, basis: Basis, weights: Tensor, x: Tensor) -> Float[Tensor, "n k"]:
        # Past a range's end every successor has the same v. From the edge itself, the way back in shows.
        states, _, costs = self.successors(model, self.system.state.confine(x))
        return torch.add(
            costs,
            basis.value(weights, states.flatten(0, 1)).reshape(states.shape[:2]),
            alpha=game.discount**self.lookahead,
        )

    def _log_prior(self, actions: Tensor, tilt: Tensor) -> Tensor:
        low, high, _ = self.system.action.bounds(actions)
        return (tilt @ ((2 * actions - low - high) / (high - low)).T).log_softmax(-1)

    def _make_grid(self, like: Tensor) -> _Grid:
        lines = [
            like.new_tensor(axis.values)
            if isinstance(axis, Choice)
            else torch.linspace(axis.low, axis.high, self.nodes, dtype=like.dtype).to(like.device)
            for axis in self.system.action.axes
        ]
        actions = torch.cartesian_prod(*lines).reshape(-1, len(lines))
        levels = torch.cartesian_prod(*map(torch.arange, self._counts)).reshape(-1, len(lines)).T[self._ranges]
        memberships = (levels[..., None] == torch.arange(self.nodes)).to(like)
        log_weights = self._log_prior(actions, like.new_tensor(self.tilt))
        return _Grid(actions, log_weights, self.lookahead * like.new_tensor(self.costs), memberships)


def _commit_to_one_side(shares: Float[Tensor, "n k"], grid: _Grid) -> Float[Tensor, "n k"]:
    """Where the mean along a range falls in a valley between two peaks, keep only the side of the heaviest node.

    The mean of "left" and "right" is "straight ahead", which can be the worst action of all.
    """
    marginals = shares @ grid.memberships
    if not torch.compiler.is_exporting() and shares.shape[0] == 1 and all(map(_has_one_peak, marginals.tolist())):
        return shares  # a tenth of a single control step is saved
    lower_peak = _running_max(marginals).minimum(_running_max(marginals.flip(-1)).flip(-1))
    # The margin keeps rounding from making valleys where every action is as good as the next.
    valleys = marginals < lower_peak * (1 - 1e3 * torch.finfo(shares.dtype).eps)
    if not torch.compiler.is_exporting() and not valleys.any():
        return shares
    levels = torch.arange(marginals.shape[-1]).to(shares)
    nearest = (marginals @ levels).nan_to_num().round().long()[..., None]
    in_valley = valleys.gather(-1, nearest)
    side = ((grid.memberships @ levels)[:, None] - nearest).sign()
    heaviest = shares.masked_fill((in_valley & (side == 0)).any(0), 0).argmax(-1)
    other_side = in_valley & (side != side.gather(-1, heaviest[None, :, None].expand_as(nearest)))
    kept = shares.masked_fill(other_side.any(0), 0)
    return kept / kept.sum(-1, keepdim=True)


def _has_one_peak(marginal: list[list[float]]) -> bool:
    (levels,) = marginal
    peak = levels.index(max(levels))
    return levels[:peak] == sorted(levels[:peak]) and levels[peak:] == sorted(levels[peak:], reverse=True)


def _running_max(shares: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return shares.cummax(-1).values
    count = shares.shape[-1]  # ONNX has no cummax
    return (shares[..., None, :] * shares.new_ones(count, count).tril()).amax(-1)
