"""The paper's linear model: Δx = W·[x, u, 1]."""

import torch
from torch import Tensor

from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.learned import FitCallback, FitStep, LearnedModel
from lmgtorch.dynamics.regression import NO_PENALTY, Regression, with_constant
from lmgtorch.task import System


class Linear(LearnedModel):
    """An angle enters as its value in [−π, π), so the model is periodic, with a jump at ±π."""

    weights: Tensor

    def __init__(self, task: System) -> None:
        super().__init__(task)
        self._declare("weights")

    def _raw_inputs(self, x: Tensor, u: Tensor) -> Tensor:
        return torch.cat([self.system.state.wrap(x), u], dim=-1)

    def _features(self, x: Tensor, u: Tensor) -> Tensor:
        return with_constant(self._inputs(x, u))

    def _change(self, x: Tensor, u: Tensor) -> Tensor:
        return self._features(x, u) @ self.weights

    def _fit(self, data: Transitions, change: Tensor, held_out: Tensor, seed: int, callback: FitCallback) -> Tensor:
        regression = Regression(lambda x, u: [self._features(x, u)], data, change, data.folds())
        fit = regression.fit(change.new_full((len(self.input_mean) + 1,), NO_PENALTY))
        self.weights = fit.weights
        callback(FitStep(1, float(fit.training_error.mean()), float(fit.fold_errors.mean())))
        return regression.rmse(fit)
