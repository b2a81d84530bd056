"""What is known about a task's target before any game is solved. Each result is computed when it is first needed."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.errors import SolveError
from lmgtorch.game import Game
from lmgtorch.policies.joined import LawRegion
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.solvers.local import rest_point
from lmgtorch.solvers.local.region import region_of
from lmgtorch.solvers.local.regulator import Regulator, regulator_at
from lmgtorch.solvers.local.scaled_system import ScaledSystem
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.space import Choice, Range
from lmgtorch.task import Task


class RestPoint(NamedTuple):
    state: Float[Tensor, " state"]
    action: Float[Tensor, " action"]
    """For a choice, it may lie between two values, and then stands for switching between them."""
    cost: float


class VerifiedLaw(NamedTuple):
    regulator: Regulator
    region: LawRegion
    safe_size: float
    """The multiple of the region from which the law converges even with a weak actuator."""

    @property
    def surroundings(self) -> Float[Tensor, "state state"]:
        """The factor of the region's ellipsoid, widened if it is tiny, until the law uses a quarter of its range."""
        return self.region.factor / math.sqrt(max(self.region.first_clip / 16, 1))

    def policy(self, task: Task, game: Game) -> LocalLaw:
        return _policy(task, game, self.regulator)


class Target:
    def __init__(self, modelled: ModelledTask) -> None:
        self._modelled, self._task, self._system = modelled, modelled.task, ScaledSystem(modelled)
        self._laws: dict[float, VerifiedLaw | SolveError] = {}

    @cached_property
    def rest(self) -> RestPoint | None:
        """The cheapest state that can be held. None if there is none, or if the task has no single target."""
        if self._rough is None:
            return None
        z = self._rough if self._smooth is None else self._smooth.z
        return RestPoint(*self._system.unscaled(z), float(self._system.cost(z[None])))

    @property
    def state(self) -> Float[Tensor, " state"]:
        return self._modelled.costs.cheapest if self.rest is None else self.rest.state

    @property
    def idle_action(self) -> Float[Tensor, "1 action"]:
        """Doing nothing: the action that holds the target, or else the one nearest to 0."""
        zero = torch.zeros_like(self._modelled.sample_actions[:1])
        return self._task.nearest_action(zero if self.rest is None else self.rest.action[None])

    @property
    def may_be_beaten(self) -> bool:
        """Whether the rest point costs noticeably more than the cheapest state, so that a cycle might be cheaper."""
        return self.rest is not None and self.rest.cost > self._modelled.costs.negligible

    @cached_property
    def switching_cost(self) -> float:
        """The most that one step from the rest point can add to the cost by its choices; 0 if there are none."""
        is_choice = [isinstance(axis, Choice) for axis in self._task.action.axes]
        if self.rest is None or not any(is_choice):
            return 0.0
        modelled, (state, action, _) = self._modelled, self.rest
        u = torch.where(action.new_tensor(is_choice).bool(), modelled.sample_actions, action)
        ahead = modelled.checked_model(state.expand(len(u), -1), u)
        return max(float(modelled.costs.of_states(ahead).max() - modelled.costs.of_states(state[None])), 0)

    @property
    def remark(self) -> str | None:
        """For the user, if the controller will settle noticeably away from the cheapest state."""
        costs = self._modelled.costs
        if self.rest is None or self._task.is_episodic or not costs.of_states(self.rest.state[None]) > costs.negligible:
            return None
        held, cheapest = (self._task.state.label(x) for x in (self.rest.state, costs.cheapest))
        return f"The cost is lowest near {cheapest}, but the best state that the model can hold is {held}"

    def law(self, gentleness: float = 1.0) -> VerifiedLaw | SolveError:
        """The local law for actions with limits, or the reason that there is none.

        Args:
            gentleness: Multiplies the price of moves.
        """
        if gentleness not in self._laws:
            try:
                self._laws[gentleness] = self._verified_law(gentleness)
            except SolveError as error:
                self._laws[gentleness] = error
        return self._laws[gentleness]

    def priced_regulator(self, price: Float[Tensor, " action"]) -> Regulator:
        """The regulator for Gaussian actions, which cost price·u²."""
        system = ScaledSystem(self._modelled, price)
        smooth = None if self._rough is None else rest_point.polish(system, self._rough)
        return regulator_at(system, self._required(smooth))

    def _verified_law(self, gentleness: float) -> VerifiedLaw:
        if not all(isinstance(axis, Range) for axis in self._task.action.axes):
            raise SolveError("not every action is a range")
        regulator = regulator_at(self._system, self._required(self._smooth), gentleness)
        return VerifiedLaw(regulator, *region_of(self._modelled, regulator, _policy(self._task, Game(0), regulator)))

    @cached_property
    def _rough(self) -> Tensor | None:
        # An axis that never moves, such as where a target lies, gives each episode a rest point of its own.
        has_many = self._task.is_episodic and not self._modelled.typical_move.all()
        return rest_point.search(self._system) if self._task.goal is None and not has_many else None

    @cached_property
    def _smooth(self) -> rest_point.SmoothRestPoint | None:
        if self._rough is None or (smooth := rest_point.polish(self._system, self._rough)) is None:
            return None
        # Newton's method finds any stationary point. With a discount, the best state to hold is not the cheapest.
        system, rough = self._system, self._rough[None]
        gained_by_drifting = (system.drift(rough) @ smooth.slope).abs()
        dearer = float(system.cost(smooth.z[None]) - system.cost(rough) - gained_by_drifting)
        return smooth if self._task.discount or dearer <= self._modelled.costs.negligible else None

    def _required(self, smooth: rest_point.SmoothRestPoint | None) -> rest_point.SmoothRestPoint:
        if self._task.goal is not None:
            raise SolveError("the task has a goal, and no state to hold")
        if self._rough is None:
            raise SolveError("no state within the ranges can be held")
        if smooth is None:
            raise SolveError(
                "the cheapest state that can be held lies at a kink of the cost or the model, or at the edge of the "
                "allowed states"
            )
        return smooth


def _policy(task: Task, game: Game, regulator: Regulator) -> LocalLaw:
    return LocalLaw(task.system, game, regulator.state, regulator.action, regulator.gain)
