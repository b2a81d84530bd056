"""A cost that is learned from an environment's rewards.

It is a sum of squares and a network. A reward may be paid for the state before a step or for the one after it. Over an
episode both add up to the same, so either serves as q(x). Only if neither fits does the network also take the action.
"""

from typing import Any, Literal, NamedTuple, get_args

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.descent import Descent
from lmgtorch.dynamics.learned import spread
from lmgtorch.dynamics.regression import with_constant
from lmgtorch.environments.polynomial import least_squares, terms
from lmgtorch.environments.scalar_network import ScalarNetwork
from lmgtorch.space import Space

Form = Literal["the state before the step", "the state after the step", "the state and the action together"]
BEFORE, AFTER, JOINT = FORMS = get_args(Form)

_WIDTH, _RATE, _TRIAL_STEPS = 48, 0.02, 250
_WORTH_THE_JOINT_FORM = 0.5
# As shares of the cost's spread: how far it may fall below the lowest that was seen, and how softly it levels off.
_BELOW_THE_DATA, _SOFTNESS = 0.06, 0.015
_NEGLIGIBLE = 1e-4


class LearnedCost(nn.Module):
    """Args:
    derived: The number of observations that are polynomials of the state. The network takes them too, since a reward
        is often simple in them.
    """

    polynomials: Tensor
    of_state: Tensor
    of_action: Tensor
    remainder_scale: Tensor
    lowest: Tensor
    span: Tensor
    """How much q varies over the data."""

    def __init__(self, state: Space, actions: int, derived: int, form: Form) -> None:
        super().__init__()
        self.state, self.form, self._counts = state, form, {"actions": actions, "derived": derived}
        embedded = len(state) + len(state.angles)
        inputs = embedded + derived + actions * (form == JOINT)
        self.network = ScalarNetwork(inputs, _WIDTH)
        shapes = {"polynomials": ((embedded + 1) * (embedded + 2) // 2, derived), "of_state": (2 * inputs + 1,)}
        for name, shape in {
            **shapes,
            "of_action": (2 * actions,),
            "remainder_scale": (),
            "lowest": (),
            "span": (),
        }.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def arguments(self) -> dict[str, Any]:
        return {**self._counts, "form": self.form}

    def forward(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"] | None = None) -> Float[Tensor, " n"]:
        """q. Only the joint form takes the action."""
        cost = self._unlimited(self._inputs(x, u))
        if not self.span:
            return cost
        softness = _SOFTNESS * self.span
        return self.floor + softness * functional.softplus((cost - self.floor) / softness)

    @property
    def floor(self) -> Tensor:
        """Away from the data a network may predict any reward, and a solver would go there for it."""
        return self.lowest - _BELOW_THE_DATA * self.span

    def action_cost(self, u: Float[Tensor, "n action"]) -> Float[Tensor, " n"]:
        return _with_squares(u) @ self.of_action

    def fit(self, data: Transitions, held_out: Bool[Tensor, " n"], steps: int) -> Float[Tensor, " held_out"]:
        """Returns the errors on the held-out rows."""
        assert data.reward is not None
        inputs, cost = self._inputs(data.next_state if self.form == AFTER else data.state, data.action), -data.reward
        self.network.scale_for(inputs)
        standard, of_action = self.network.standardised(inputs), _with_squares(data.action)
        table = torch.cat([with_constant(_with_squares(standard)), of_action], dim=1)
        weights = least_squares(table[~held_out], cost[~held_out, None] - cost.median(), cutoff=1e-4)[:, 0]
        weights[len(self.of_state) - 1] += cost.median()
        self.of_state, self.of_action = weights.split([len(self.of_state), len(self.of_action)])
        remainder = cost - table @ weights
        if (size := remainder.abs().mean()) > _NEGLIGIBLE * cost.std():
            self.remainder_scale = size
            self._fit_network(standard, of_action, remainder / size, held_out, steps)
        with torch.no_grad():
            fitted = self._unlimited(inputs)
        self.lowest, span = fitted.min(), fitted.quantile(0.9) - fitted.min()
        self.span = span * (span > 10 * _NEGLIGIBLE * cost.std())
        if not self.span:  # rounding errors must not become a landscape
            self.of_state = functional.pad(fitted.mean()[None], (len(self.of_state) - 1, 0))
            self.remainder_scale = 0 * size
        if (
            self.action_cost(data.action).std()
            <= 3 * (fitted + self.action_cost(data.action) - cost).std() / len(data) ** 0.5
        ):
            self.of_action = 0 * self.of_action
        return (fitted + self.action_cost(data.action) - cost)[held_out]

    def _fit_network(self, inputs: Tensor, of_action: Tensor, target: Tensor, held_out: Tensor, steps: int) -> None:
        """The action's terms are trained with it, since least squares gave them a share of what it now explains."""
        scale, correction = spread(of_action), nn.Linear(of_action.shape[1], 1)
        nn.init.zeros_(correction.weight)
        nn.init.zeros_(correction.bias)
        inputs, of_action, target = inputs.float(), (of_action / scale).float(), target.float()[:, None]

        def errors(rows: Tensor) -> Tensor:
            predicted: Tensor = self.network.layers(inputs[rows]) + correction(of_action[rows])
            return predicted - target[rows]

        both = nn.Sequential(*self.network.layers, correction).requires_grad_()
        Descent(steps, learning_rate=_RATE).train_layers(both, errors, held_out, lambda *_: None)
        both.requires_grad_(False)
        self.of_action = self.of_action + self.remainder_scale * correction.weight[0] / scale
        self.of_state[-1] += self.remainder_scale * correction.bias[0]

    def _inputs(self, x: Tensor, u: Tensor | None) -> Tensor:
        parts = [embedded := self.state.embed(self.state.confine(x))]
        if self.polynomials.numel():
            parts.append(terms(embedded) @ self.polynomials)
        return torch.cat([*parts, u] if u is not None and self.form == JOINT else parts, dim=-1)

    def _unlimited(self, inputs: Tensor) -> Tensor:
        cost = with_constant(_with_squares(self.network.standardised(inputs))) @ self.of_state
        return cost + self.remainder_scale * self.network.forward(inputs) if self.remainder_scale else cost


class FittedCost(NamedTuple):
    cost: LearnedCost
    rmse: float
    """On the held-out rows."""
    unexplained: float
    """The share of the reward's variance that is left there."""


def fit_cost(
    state: Space, data: Transitions, derived: Float[Tensor, "n derived"], held_out: Bool[Tensor, " n"], steps: int
) -> FittedCost:
    """`derived` holds the observations beside each row's state that are polynomials of it."""
    assert data.reward is not None
    polynomials = least_squares(terms(state.embed(data.state)), derived)

    def fitted(form: Form, steps: int) -> tuple[LearnedCost, Tensor]:
        cost = LearnedCost(state, data.action.shape[1], derived.shape[1], form).requires_grad_(False)
        cost.polynomials = polynomials
        return cost, cost.fit(data, held_out, steps)

    errors = {form: float(fitted(form, _TRIAL_STEPS)[1].abs().mean()) for form in FORMS}
    errors[JOINT] = errors[JOINT] / _WORTH_THE_JOINT_FORM + _NEGLIGIBLE * float(data.reward.std())
    cost, left = fitted(min(errors, key=errors.__getitem__), steps)
    square, variance = float(left.square().mean()), float(data.reward.var())
    return FittedCost(cost, square**0.5, square / variance if variance else 0.0)


def _with_squares(values: Tensor) -> Tensor:
    return torch.cat([values, values.square()], dim=-1)
