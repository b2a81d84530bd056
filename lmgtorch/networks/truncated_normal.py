"""A normal distribution that is cut off at ±1, for each action in units of half its range.

If the cost to go is quadratic in the action, every tilt of the baseline by it has this form. So one network that gives
the controller's tilt (Eq. 8) also gives the game's chain (Eq. 9), at any α.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from scipy.optimize import brentq
from torch import Tensor

from lmgtorch.hardware import PerDevice

FURTHEST_PEAK = 10.0
"""How far past a limit a network can put the peak, in deviations."""
LOG_DEVIATION_CENTRE, LOG_DEVIATION_REACH = -2.5, 3.0
MEAN_NODES, MEAN_REACH = 32, 4.0
_MOST_TILT, _FIRST_DEVIATION = 50.0, 0.25
# In deviations: how far the baseline's tilt may shift a peak, and how far past a limit float64 can still follow one.
_FURTHEST_SHIFT, _FURTHEST_TAIL = 15.0, 25.0


class TruncatedNormal(NamedTuple):
    """The peak and the deviation are those before the cut, so the peak may lie outside the limits.

    `sample` and `divergence` need float64, since they work far out in the tails.
    """

    peak: Float[Tensor, "*batch action"]
    deviation: Float[Tensor, "*batch action"]

    @classmethod
    def from_outputs(cls, outputs: Float[Tensor, "*batch 2*action"]) -> "TruncatedNormal":
        place, width = outputs.tanh().tensor_split(2, -1)
        deviation = (LOG_DEVIATION_REACH * width + LOG_DEVIATION_CENTRE).exp()
        return cls(torch.addcmul(place, place, deviation, value=FURTHEST_PEAK), deviation)

    @staticmethod
    def first_outputs(holding: Float[Tensor, " action"]) -> Float[Tensor, " 2*action"]:
        """Those of a distribution about the action that holds the target."""
        width = torch.full_like(holding, (math.log(_FIRST_DEVIATION) - LOG_DEVIATION_CENTRE) / LOG_DEVIATION_REACH)
        return torch.cat([holding / (1 + FURTHEST_PEAK * _FIRST_DEVIATION), width]).atanh()

    def sample(self, uniform: Float[Tensor, "*batch action"]) -> Float[Tensor, "*batch action"]:
        """By the inverse of the distribution function, so that it can be differentiated."""
        # It is mirrored so that the peak is positive, since only the lower tail keeps its digits.
        side = torch.ones_like(self.peak).copysign(self.peak.detach())
        scale, peak = self.deviation * math.sqrt(2), self.peak * side
        twice_below = ((peak + 1) / scale).erfc().lerp(((peak - 1) / scale).erfc(), uniform)
        return torch.addcmul(self.peak, self.deviation * side, torch.special.ndtri(twice_below / 2))

    def divergence(self, tilt: Float[Tensor, " action"]) -> Float[Tensor, "*batch"]:
        """KL from the baseline π⁰ ∝ exp(tilt·u), summed over the actions."""
        peak, deviation = self
        near, far = (peak.abs() - 1) / deviation, (peak.abs() + 1) / deviation
        mass = ((near / math.sqrt(2)).erfc() - (far / math.sqrt(2)).erfc()) / 2
        at_near, at_far = ((-0.5 * z * z).exp() / (math.sqrt(math.tau) * mass) for z in (near, far))
        entropy = (math.sqrt(math.tau * math.e) * deviation * mass).log() + (near * at_near - far * at_far) / 2
        mean = peak - peak.sign() * deviation * (at_near - at_far)
        normaliser = torch.where(tilt == 0, 2.0, 2 * tilt.sinh() / tilt)
        return (normaliser.log() - tilt * mean - entropy).sum(-1)

    def softened(self, alpha: float, tilt: Float[Tensor, " action"]) -> "TruncatedNormal":
        """From the controller, which tilts π⁰ ∝ exp(tilt·u) at the temperature λ, to the chain, at λ/(1−α)."""
        deviation = (self.deviation / math.sqrt(1 - alpha)).minimum(
            self.deviation.maximum(_FURTHEST_SHIFT / tilt.abs())
        )
        peak, reach = torch.addcmul(self.peak, deviation * deviation, tilt, value=alpha), 1 + _FURTHEST_TAIL * deviation
        return TruncatedNormal(peak.clamp(-reach, reach), deviation)

    def mean(self) -> Float[Tensor, "*batch action"]:
        """By the midpoint rule over the part that holds the mass. It needs only exp, so every export can do it."""
        limits, reach_squared, to_nodes = _MEAN_CONSTANTS(self.peak)
        peak, deviation = self.peak.unsqueeze(-1), self.deviation.unsqueeze(-1)
        # These are in deviations from the allowed action nearest to the peak. Past a limit, the density falls faster.
        nearest = peak.clamp(-1, 1)
        beyond = (peak - nearest) / deviation
        reach = reach_squared / (torch.addcmul(reach_squared, beyond, beyond).sqrt() + beyond.abs())
        nodes = ((limits - nearest) / deviation).clamp(-reach, reach) @ to_nodes
        shares = (nodes * beyond.sub(nodes, alpha=0.5)).softmax(-1)
        return torch.addcmul(nearest, deviation, (shares * nodes).sum(-1, keepdim=True)).squeeze(-1)


def _mean_constants(like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shares = (torch.arange(MEAN_NODES).to(like) + 0.5) / MEAN_NODES
    return like.new_tensor([-1, 1]), like.new_tensor(MEAN_REACH**2), torch.stack([1 - shares, shares])


_MEAN_CONSTANTS = PerDevice(_mean_constants)


def tilt_with_mean(mean: float) -> float:
    """The tilt for which π⁰ ∝ exp(tilt·u) has this mean on [−1, 1]. It stays at least 1% of the range from a limit."""
    wanted = min(abs(mean), 1 - 1.001 / _MOST_TILT)
    if wanted < 1e-4:
        return 3 * mean
    return math.copysign(brentq(lambda tilt: 1 / math.tanh(tilt) - 1 / tilt - wanted, 1e-4, _MOST_TILT), mean)
