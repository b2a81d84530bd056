"""Estimates with 95% confidence intervals."""

import math
from typing import NamedTuple

from scipy.special import ndtri, stdtrit
from torch import Tensor

_UPPER_TAIL = 0.975


class Estimate(NamedTuple):
    """The ends are None when there is a single sample."""

    mean: float
    low: float | None
    high: float | None


def mean_of(samples: Tensor) -> Estimate | None:
    """Student's t interval, or None without samples."""
    if len(samples) < 2:
        return Estimate(float(samples[0]), None, None) if len(samples) else None
    mean = float(samples.mean())
    margin = float(stdtrit(len(samples) - 1, _UPPER_TAIL)) * float(samples.std()) / math.sqrt(len(samples))
    return Estimate(mean, mean - margin, mean + margin)


def rate_of(events: Tensor) -> Estimate:
    """Wilson's interval, which keeps a width at 0% and at 100%."""
    count, rate = len(events), float(events.double().mean())
    spread = float(ndtri(_UPPER_TAIL)) ** 2 / count
    centre = (rate + spread / 2) / (1 + spread)
    margin = math.sqrt(spread * (rate * (1 - rate) + spread / 4)) / (1 + spread)
    return Estimate(rate, min(rate, max(0.0, centre - margin)), max(rate, min(1.0, centre + margin)))
