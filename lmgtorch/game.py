"""The game's maths. With robustness α in [0, 1] and temperature λ > 0, every solver solves

    v(x) + ρ = q(x) + S[r(u) + γ·v(x′)],      S[y] = λ/(α−1) · log E[exp((α−1)·y/λ)],

where the expectation is over the baseline, and S is the plain mean at α = 1.
Equation numbers are those of Kinjo, Uchibe and Doya (2017).
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError


@dataclass(frozen=True)
class Game:
    alpha: float
    temperature: float = 1.0
    discount: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", checks.finite("alpha", self.alpha))
        object.__setattr__(self, "temperature", checks.positive("temperature", self.temperature))
        if not 0 <= self.alpha <= 1:
            raise InputError(f"alpha must lie in [0, 1], not {self.alpha:g}")

    @property
    def exponent(self) -> float:
        """(α−1)/λ, the factor between v and log z."""
        return (self.alpha - 1) / self.temperature

    def soft_expectation(
        self, outcomes: Float[Tensor, "*batch k"], log_weights: Float[Tensor, "*#batch k"]
    ) -> Float[Tensor, "*batch"]:
        """S over the last axis (Eq. 6 and 7). The weights sum to 1."""
        weights = log_weights.exp()
        if self.alpha == 1:
            return (weights * outcomes).sum(-1)
        best = outcomes.amin(-1, keepdim=True)
        # As near 0 as overflow allows: a far, unlikely best outcome would otherwise cancel the result's digits.
        centre = best.maximum((best - 1 / self.exponent).clamp(max=0))
        scaled = self.exponent * (outcomes - centre)
        # As α → 1 the mean nears 1 and its logarithm loses every digit, unless it is taken as log1p of expm1.
        shortfall = (weights * scaled.expm1()).sum(-1)
        log_mean = torch.where(shortfall > -0.5, shortfall.log1p(), (log_weights + scaled).logsumexp(-1))
        return centre.squeeze(-1) + log_mean / self.exponent

    def quick_soft_expectation(
        self, outcomes: Float[Tensor, "k n"], log_weights: Float[Tensor, "k 1"]
    ) -> tuple[Float[Tensor, " n"], Float[Tensor, "k n"]]:
        """S over the first axis, in a third of the time. Its error is a rounding of λ/(1−α), and not of S itself.

        It also gives `joint_tilt`, up to a factor for each column.
        """
        best = outcomes.amin(0)
        # exp is several times slower where it underflows.
        tilt = torch.add(log_weights, outcomes - best, alpha=self.exponent).clamp_(min=-80).exp_()
        if self.alpha > 1 - 1e-6:
            return self.soft_expectation(outcomes.T, log_weights.T), tilt
        return best.add_(tilt.sum(0).log_(), alpha=1 / self.exponent), tilt

    def mean_of_worst(self, values: Float[Tensor, "*batch members"]) -> Float[Tensor, "*batch"]:
        """The mean of the highest 1 − α of the values, which is how the adversary uses a model's members."""
        if self.alpha == 0:
            return values.mean(-1)
        if self.alpha >= 1 - 1 / values.shape[-1]:
            return values.amax(-1)
        return (values.sort(descending=True).values * self._weights_by_rank(values)).sum(-1)

    def weights_of_worst(self, values: Float[Tensor, "*batch members"]) -> Float[Tensor, "*batch members"]:
        """The derivative of `mean_of_worst`."""
        return self._weights_by_rank(values)[values.argsort(descending=True).argsort()]

    def _weights_by_rank(self, like: Float[Tensor, "*batch members"]) -> Float[Tensor, " members"]:
        counted = max((1 - self.alpha) * like.shape[-1], 1)
        return (counted - torch.arange(like.shape[-1]).to(like)).clamp(0, 1) / counted

    def control_tilt(
        self, outcomes: Float[Tensor, "*batch k"], log_weights: Float[Tensor, "*#batch k"]
    ) -> Float[Tensor, "*batch k"]:
        """The baseline as the controller alone tilts it (Eq. 8), whatever α is."""
        return torch.add(log_weights, outcomes, alpha=-1 / self.temperature).softmax(-1)

    def joint_tilt(
        self, outcomes: Float[Tensor, "*batch k"], log_weights: Float[Tensor, "*#batch k"]
    ) -> Float[Tensor, "*batch k"]:
        """The baseline as controller and adversary tilt it together (Eq. 9). It is also the derivative of S."""
        return (log_weights + self.exponent * outcomes).softmax(-1)

    def control_shift(self, slope: Tensor, variance: Tensor) -> Tensor:
        """How far the controller's tilt (Eq. 8) moves a Gaussian's mean, where v has this slope: Eq. 12."""
        return slope * variance * (-self.discount / self.temperature)

    def adversary_shift(self, slope: Tensor, variance: Tensor) -> Tensor:
        """What the joint tilt (Eq. 9) adds to `control_shift`."""
        return -self.alpha * self.control_shift(slope, variance)

    def desirability(self, value: Tensor) -> Tensor:
        """z = exp((α−1)·v/λ), which is 1 everywhere at α = 1."""
        return (self.exponent * value).exp()
