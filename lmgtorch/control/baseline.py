"""The interface between a kind of action and everything that plans or acts with it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Float
from torch import Tensor

from lmgtorch.basis.base import Basis
from lmgtorch.dynamics.frozen import FrozenModel, Model
from lmgtorch.dynamics.learned import on_all_pairs
from lmgtorch.game import Game


class Successors(NamedTuple):
    states: Float[Tensor, "n k state"]
    log_weights: Float[Tensor, " k"]
    action_costs: Float[Tensor, " k"]


class Baseline(ABC):
    """What happens without control: a state's successors and their weights, and the rule that turns v into action."""

    name: ClassVar[str]
    lookahead = 1
    """How many steps on the successors lie. The game is then that of a period as many times as long."""
    reads_goal_from_value: ClassVar[bool]
    """Whether control compares values of v, so that the basis must be 0 on the goal.

    Control by gradient is better served without that jump, which makes a smooth basis ring and the gradient
    change sign. The basis then carries q + S[v′] across the goal's edge.
    """

    @property
    @abstractmethod
    def successor_count(self) -> int: ...

    @abstractmethod
    def successors(self, model: Model, x: Float[Tensor, "n state"]) -> Successors: ...

    @abstractmethod
    def refined(self) -> "Baseline":
        """The same baseline with more successors, against which this one's expectation is checked; or itself."""

    @abstractmethod
    def control(
        self, model: Model, game: Game, basis: Basis, weights: Tensor, x: Float[Tensor, "n state"]
    ) -> Float[Tensor, "n action"]: ...

    @abstractmethod
    def disturbance(
        self, model: Model, game: Game, basis: Basis, weights: Tensor, x: Float[Tensor, "n state"]
    ) -> Float[Tensor, "n action"]:
        """What the adversary adds to the action."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """What rebuilds this baseline, given the spaces and dt."""


def try_each(
    model: Model, x: Float[Tensor, "n state"], actions: Float[Tensor, "k action"]
) -> Float[Tensor, "n k state"]:
    return model.try_each(x, actions) if isinstance(model, FrozenModel) else on_all_pairs(model, x, actions)
