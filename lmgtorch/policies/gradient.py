"""The policy for Gaussian actions (Eq. 12): u = −γ·(σ²/λ)·B(x)ᵀ∇v(x)."""

from typing import Any

from torch import Tensor

from lmgtorch.baselines.gaussian import GaussianBaseline
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.game import Game
from lmgtorch.policies.base import Policy
from lmgtorch.values.base import ValueFunction


class GradientPolicy(Policy):
    name = "gradient"

    def __init__(self, game: Game, model: FrozenModel, value: ValueFunction, baseline: GaussianBaseline) -> None:
        super().__init__()
        self.game, self.model, self.value, self.baseline = game, model, value, baseline
        self.rows_at_once = value.rows_at_once // len(baseline.system.state) + 1

    def forward(self, x: Tensor) -> Tensor:
        return self.game.control_shift(self._slope(x), self.baseline.variance(x))

    def disturbance(self, x: Tensor) -> Tensor:
        return self.game.adversary_shift(self._slope(x), self.baseline.variance(x))

    @property
    def description(self) -> str:
        return "the gradient of v"

    def arguments(self) -> dict[str, Any]:
        return {"game": self.game, "model": self.model, "value": self.value, "baseline": self.baseline}

    def _slope(self, x: Tensor) -> Tensor:
        """B(x)ᵀ∇v(x)."""
        return (self.baseline.input_gain(self.model, x) * self.value.gradient(x)[:, None]).sum(-1)
