"""A normal distribution for each Gaussian action, in units of the baseline's deviation.

It has the methods of `TruncatedNormal`. Its baseline π⁰ is the standard normal distribution, which is never tilted.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

_LOG_DEVIATION_REACH = 3.0


class Normal(NamedTuple):
    peak: Float[Tensor, "*batch action"]
    deviation: Float[Tensor, "*batch action"]

    @classmethod
    def from_outputs(cls, outputs: Float[Tensor, "*batch 2*action"]) -> "Normal":
        peak, width = outputs.chunk(2, dim=-1)
        return cls(peak, (_LOG_DEVIATION_REACH * width.tanh()).exp())

    @staticmethod
    def first_outputs(holding: Float[Tensor, " action"]) -> Float[Tensor, " 2*action"]:
        """Those of the baseline itself."""
        return holding.new_zeros(2 * len(holding))

    def sample(self, uniform: Float[Tensor, "*batch action"]) -> Float[Tensor, "*batch action"]:
        return torch.addcmul(self.peak, self.deviation, torch.special.ndtri(uniform))

    def divergence(self, tilt: Tensor) -> Float[Tensor, "*batch"]:
        return ((self.peak.square() + self.deviation.square() - 1) / 2 - self.deviation.log()).sum(-1)

    def softened(self, alpha: float, tilt: Tensor) -> "Normal":
        """From the controller to the chain, whose density is the controller's to the power 1 − α times π⁰ to the α."""
        own = (1 - alpha) / self.deviation.square()
        return Normal(self.peak * own / (own + alpha), (own + alpha).rsqrt())

    def mean(self) -> Float[Tensor, "*batch action"]:
        return self.peak
