"""What a control problem is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.space import Gaussian, Space

Horizon = Literal["average cost", "first exit", "discounted"]


@dataclass(frozen=True, kw_only=True)
class System:
    """The part of a task that is plain data. Models and controllers need no more, so it is what their files hold."""

    state: Space
    action: Space
    dt: float

    def __post_init__(self) -> None:
        if not (isinstance(self.state, Space) and isinstance(self.action, Space)):
            raise InputError("state and action must each be a Space, such as Space(theta=Angle())")
        if any(isinstance(axis, Gaussian) for axis in self.state.axes):
            raise InputError("a state axis must be an angle or a range; Gaussian is for actions")
        if not all(isinstance(axis, Gaussian) for axis in self.action.axes):
            raise InputError("every action axis must be Gaussian(sigma); bounded actions are not supported")
        object.__setattr__(self, "dt", checks.positive("dt", self.dt))

    @property
    def system(self) -> "System":
        """This without a task's functions, which can be neither stored nor pickled."""
        return System(state=self.state, action=self.action, dt=self.dt)

    def random_actions(self, count: int, generator: torch.Generator) -> Float[Tensor, "count action"]:
        """Draws from the baseline policy, u ~ N(0, σ²/dt)."""
        noise = torch.randn(count, len(self.action), generator=generator, dtype=torch.float64)
        return noise * noise.new_tensor(self.action.sigmas) / math.sqrt(self.dt)


@dataclass(frozen=True, kw_only=True)
class Task(System):
    """Spaces, a time step and a cost. The functions map tensors of shape (..., state) to shape (...).

    Args:
        cost: q(x), the cost of one step.
        goal: True where an episode ends. It makes the horizon first exit.
        discount: γ in (0, 1). It makes the horizon discounted. With neither, the average cost is minimised.
        temperature: λ, unless a solve is given another.
    """

    cost: Callable[[Tensor], Tensor]
    goal: Callable[[Tensor], Tensor] | None = None
    discount: float | None = None
    temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.cost) or not (self.goal is None or callable(self.goal)):
            raise InputError("cost and goal must be functions of the state")
        object.__setattr__(self, "temperature", checks.positive("temperature", self.temperature))
        if self.discount is not None:
            object.__setattr__(self, "discount", checks.finite("discount", self.discount))
            if not 0 < self.discount < 1:
                raise InputError(f"discount must lie in (0, 1), not {self.discount:g}; leave it out for no discount")

    @property
    def horizon(self) -> Horizon:
        if self.discount is not None:
            return "discounted"
        return "average cost" if self.goal is None else "first exit"

    def step_cost(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        return checks.call_checked("the cost", self.cost, (len(x),), self.state.wrap(x))

    def in_goal(self, x: Float[Tensor, "n state"]) -> Bool[Tensor, " n"]:
        if self.goal is None:
            return x.new_zeros(len(x), dtype=torch.bool)
        return checks.call_checked("the goal", self.goal, (len(x),), self.state.wrap(x)) != 0
