"""The baseline of the game: the successors of a state without control, and their probabilities."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.dynamics.frozen import FrozenModel, Model
from lmgtorch.dynamics.learned import on_all_pairs
from lmgtorch.game import Game
from lmgtorch.parts import Part

StepTest = Callable[[Tensor, Tensor], Tensor]
"""From the states at which steps start and end to whether each step meets a region."""


class Successors(NamedTuple):
    states: Float[Tensor, "n k state"]
    log_weights: Float[Tensor, " k"]
    action_costs: Float[Tensor, " k"]
    goes_on: Bool[Tensor, "n k"] | None = None
    """False for a move that reaches the goal. None if there is no goal to look for."""
    surcharges: Float[Tensor, "n k"] | None = None
    """The part of each move's cost that depends on the state: for forbidden states, and from a joint cost."""

    @property
    def costs(self) -> Float[Tensor, "#n k"]:
        return self.action_costs if self.surcharges is None else self.action_costs + self.surcharges


class Baseline(Part):
    lookahead = 1
    """The number of steps from a state to its successors. The game is that of a period this many times as long."""
    penalty = 0.0
    """The cost of a move that touches a forbidden state."""
    has_surcharges = False
    pins_goal: bool
    """Whether v is fixed at 0 on the nodes in the goal, as a policy that compares values of v needs.

    A policy that follows the gradient of v is better served without that jump, which makes a smooth basis ring and
    the gradient change sign. The basis then carries q + S[v′] across the goal's edge.
    """

    @property
    @abstractmethod
    def successor_count(self) -> int: ...

    @abstractmethod
    def successors(self, model: Model, x: Float[Tensor, "n state"], arrives: StepTest | None = None) -> Successors: ...

    def merged(self, game: Game, values: Float[Tensor, "n successors"]) -> Float[Tensor, "n k"]:
        """One value for each of the weights. Only an uncertain model has more successors than those."""
        return values

    def shares(self, game: Game, values: Float[Tensor, "n successors"]) -> Float[Tensor, "n k outcomes"]:
        """The derivative of `merged`."""
        return values.new_ones(()).expand(*values.shape, 1)

    @abstractmethod
    def refined(self) -> "Baseline":
        """The same baseline with a finer quadrature, or itself if its expectation is exact."""


def try_each(
    model: Model, x: Float[Tensor, "n state"], actions: Float[Tensor, "k action"]
) -> Float[Tensor, "n k state"]:
    return model.try_each(x, actions) if isinstance(model, FrozenModel) else on_all_pairs(model, x, actions)
