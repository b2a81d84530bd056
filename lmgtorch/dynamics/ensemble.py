"""Several networks, each on a linear part of its own, that predict the mean and the variance of the change of state.

Each member has its own first weights and its own random weighting of the rows (a Bayesian bootstrap). They agree where
the data decide the answer, and differ where they do not. All are trained at once, by their Gaussian likelihood.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from lmgtorch import checks
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.learned import FitCallback, spread
from lmgtorch.dynamics.mlp import MLP
from lmgtorch.dynamics.predictions import Prediction
from lmgtorch.dynamics.regression import NO_PENALTY, with_constant
from lmgtorch.networks.layers import StackedLinear, layers
from lmgtorch.task import System

# Of a deviation's logarithm, in units of what the linear part leaves. Away from the data a network says anything.
_LOWEST, _HIGHEST = -7.0, 2.0
_TAIL = 4.0  # deviations


class Ensemble(MLP):
    """`model(x, u)` is the members' mean, and `model.predict(x, u)` gives each member's mean and deviation."""

    noise_scale: Tensor

    def __init__(
        self,
        task: System,
        members: int = 5,
        hidden: Sequence[int] = (64, 64),
        steps: int = 2000,
        batch_size: int = 128,
        learning_rate: float = 0.02,
    ) -> None:
        self.members = checks.whole("members", members, least=1)
        super().__init__(task, hidden, steps, batch_size, learning_rate)
        self._declare("noise_scale")

    def arguments(self) -> dict[str, Any]:
        return {"members": self.members, **super().arguments()}

    def predict(self, x: Float[Tensor, "*members n state"], u: Float[Tensor, "*members n action"]) -> Prediction:
        """With a leading axis, each member gets rows of its own."""
        self._require_fitted()
        x, u = x.to(self.linear), u.to(self.linear)
        inputs = self._inputs(x, u)
        correction, log_deviations = self._heads(inputs.float())  # nothing takes fine differences of a member
        change = with_constant(inputs) @ self.linear + correction * self.output_scale
        return Prediction(x + change, log_deviations.exp() * self.noise_scale)

    def _layers(self, sizes: Sequence[int]) -> nn.Sequential:
        return layers([*sizes[:-1], 2 * sizes[-1]], partial(StackedLinear, self.members))

    @property
    def _copies(self) -> int:
        return self.members

    def _heads(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        correction, free = self._network(inputs.expand(self.members, -1, -1)).chunk(2, dim=-1)
        return correction, _LOWEST + functional.softplus(_HIGHEST - functional.softplus(_HIGHEST - free) - _LOWEST)

    def _change(self, x: Tensor, u: Tensor) -> Tensor:
        inputs = self._inputs(x, u)
        correction = self._heads(inputs.reshape(-1, inputs.shape[-1]))[0].mean(0).reshape(x.shape)
        return with_constant(inputs) @ self.linear.mean(0) + correction * self.output_scale

    def _fit(self, data: Transitions, change: Tensor, held_out: Tensor, seed: int, callback: FitCallback) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        weights = torch.empty(self.members, len(data), 1, dtype=torch.float64).exponential_(generator=generator)
        inputs = self._inputs(data.state, data.action)
        table = with_constant(inputs)
        weighted = (weights * ~held_out[:, None] * table).mT / len(data)
        self.linear = torch.linalg.solve(weighted @ table + NO_PENALTY * torch.eye(table.shape[1]), weighted @ change)
        target = self._remainder(change - table @ self.linear, change)
        inputs, weights = inputs.to(target), weights.to(target)
        self.noise_scale = self.output_scale
        for weight in self.network[-1].parameters():  # an earlier fit's certainty does not hold for new rows
            weight.detach()[:, change.shape[1] :] = 0

        def errors(rows: Tensor) -> Tensor:
            return (self._heads(inputs[rows])[0] - target[:, rows]).mean(0)

        def loss(rows: Tensor) -> Tensor:
            correction, log_deviations = self._heads(inputs[rows])
            deviations = log_deviations.exp()
            # Far out the tails are exponential, or one row could fill the optimiser's memory with its gradient.
            scores = (correction - target[:, rows]) / deviations
            surprise = (
                functional.huber_loss(scores, 0 * scores.detach(), reduction="none", delta=_TAIL) + log_deviations
            )
            # Weighing by the deviation keeps a member from giving up on hard rows (β-NLL, Seitzer et al., 2022).
            importance = deviations.detach() / deviations.detach().mean()
            return (weights[:, rows] * importance * surprise).mean()

        return self._train(errors, target.mean(0), spread(change), held_out, seed, callback, loss)
