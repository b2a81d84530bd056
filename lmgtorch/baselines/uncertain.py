"""A baseline on a model that gives several next states.

Those are not the controller's to choose, so they are merged into one value for each action, before S. Predicted noise
is averaged plainly. Of the members, the worst 1 − α are averaged: all of them at α = 0, and the very worst at α = 1.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.baselines.base import Baseline, StepTest, Successors
from lmgtorch.dynamics.frozen import FrozenModel, Model
from lmgtorch.game import Game


class Uncertain(Baseline):
    """Each successor of the inner baseline becomes one for each of the model's outcomes, which vary fastest."""

    def __init__(self, inner: Baseline, members: int, noise_nodes: int) -> None:
        self.inner, self._shape, self._outcomes = inner, (members, noise_nodes), members * noise_nodes
        self.lookahead, self.penalty, self.pins_goal = inner.lookahead, inner.penalty, inner.pins_goal
        self.has_surcharges = inner.has_surcharges

    @property
    def successor_count(self) -> int:
        return self.inner.successor_count * self._outcomes

    def successors(self, model: Model, x: Tensor, arrives: StepTest | None = None) -> Successors:
        """`model` must be a `FrozenModel.each_outcome`."""
        moves = self.inner.successors(model, x.repeat(self._outcomes, 1), arrives)

        def by_state(table: Tensor) -> Tensor:
            return torch.unflatten(table, 0, (self._outcomes, -1)).movedim(0, 2).flatten(1, 2)

        optional = (None if each is None else by_state(each) for each in (moves.goes_on, moves.surcharges))
        costs = moves.action_costs[:, None].expand(-1, self._outcomes).flatten()
        return Successors(by_state(moves.states), moves.log_weights, costs, *optional)

    def merged(self, game: Game, values: Float[Tensor, "n successors"]) -> Float[Tensor, "n k"]:
        return game.mean_of_worst(values.unflatten(1, (-1, *self._shape)).mean(-1))

    def shares(self, game: Game, values: Float[Tensor, "n successors"]) -> Float[Tensor, "n k outcomes"]:
        of_members = game.weights_of_worst(values.unflatten(1, (-1, *self._shape)).mean(-1))
        return torch.repeat_interleave(of_members / self._shape[1], self._shape[1], dim=-1)

    def refined(self) -> Baseline:
        return self if (finer := self.inner.refined()) is self.inner else Uncertain(finer, *self._shape)

    def arguments(self) -> dict[str, Any]:
        return {"inner": self.inner, "members": self._shape[0], "noise_nodes": self._shape[1]}


def on_model(baseline: Baseline, model: FrozenModel) -> Baseline:
    return Uncertain(baseline, model.members, model.noise_nodes) if model.is_uncertain else baseline


def plain(baseline: Baseline) -> Baseline:
    return baseline.inner if isinstance(baseline, Uncertain) else baseline
