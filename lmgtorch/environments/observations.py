"""Find the state among an environment's observations, and the ranges that it needs."""

import itertools
import math
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.data.transitions import Transitions
from lmgtorch.environments.polynomial import explains
from lmgtorch.errors import InputError
from lmgtorch.space import Angle, Range, Space

MOST_STATES = 12
_ON_THE_CIRCLE = 1e-5
_MOSTLY = 0.8
_MARGIN = 0.3  # of the distance from the starts' middle to the furthest state
# An environment's own limit is taken if the data come this share of the way to it.
_NEAR_THE_LIMIT = 0.4
_SMALL_ANGLE = 1.2  # radians


class Selection(NamedTuple):
    sources: dict[str, Any]
    """For each state axis, its index in the observation, or those of its cosine and its sine."""
    left_out: dict[int, str]
    """The reason for each index that is not part of the state."""


def select_state(steps: Transitions, starts: Float[Tensor, "n observation"]) -> Selection:
    """Both arguments hold whole observations."""
    seen = torch.cat([starts, steps.next_state])
    left_out = {index: "is constant" for index, column in enumerate(seen.T) if column.min() == column.max()}
    pairs = _angles(seen, starts, [index for index in range(seen.shape[1]) if index not in left_out])
    singles = [index for index in range(seen.shape[1]) if index not in {*left_out, *itertools.chain(*pairs)}]
    moves = (steps.next_state != steps.state).any(0)
    for index in singles:
        # Such as a contact or its force. A model cannot predict it, and a solver needs a state that varies smoothly.
        if moves[index] and (steps.state[:, index] == steps.state[:, index].median()).double().mean() > _MOSTLY:
            left_out[index] = "has one value most of the time"
    # What is fixed for an episode is the easiest to model, so it is the last to go.
    for index in sorted(set(singles) - set(left_out), key=lambda each: (bool(moves[each]), each), reverse=True):
        others = [each for each in range(seen.shape[1]) if each != index and each not in left_out]
        if others and explains(seen[:, others], seen[:, index], torch.arange(len(seen)) < len(starts)):
            left_out[index] = "is a function of the others"

    by_index: dict[int, tuple[str, Any]] = {
        **{min(pair): (f"angle_{pair[0]}_{pair[1]}", dict(zip(("cos", "sin"), pair, strict=True))) for pair in pairs},
        **{index: (f"obs_{index}", index) for index in singles if index not in left_out},
    }
    if not by_index:
        raise InputError("no observation varies with the actions, so there is no state to control")
    if len(by_index) > MOST_STATES:
        raise InputError(too_many(f"{len(by_index)} states"))
    return Selection(dict(by_index[index] for index in sorted(by_index)), dict(sorted(left_out.items())))


def too_many(what: str) -> str:
    return (
        f"the environment has {what}, and lmgtorch controls at most {MOST_STATES} states. If fewer are enough, "
        "name them in task.state and task.plant.observation"
    )


def state_space(
    sources: dict[str, Any], limits: Float[Tensor, "2 observation"], seen: Tensor, visited: Tensor, starts: Tensor
) -> Space:
    """Ranges with a margin around the states that matter.

    Args:
        limits: Those of the environment's observation space.
        seen: All states so far.
        visited: Those that the controller has visited lately. Random actions may go much further.
    """
    axes: dict[str, Angle | Range] = {}
    for (name, source), every, ours, first in zip(sources.items(), seen.T, visited.T, starts.T, strict=True):
        is_angle, values = not isinstance(source, int), torch.cat([ours, first])
        if is_angle and values.abs().max() > _SMALL_ANGLE:
            axes[name] = Angle()
            continue
        least, most = (-math.pi, math.pi) if is_angle else limits[:, source].tolist()
        middle = float(first.mean())
        reach = (1 + _MARGIN) * float((values - middle).abs().max() or (every - middle).abs().max() or 1)
        low, high = _rounded_outward(middle - reach, middle + reach)
        if least <= values.min() and values.max() <= most:
            is_near = not is_angle and high - low > _NEAR_THE_LIMIT * (most - least)
            low, high = (least, most) if is_near else (max(low, least), min(high, most))
        axes[name] = Range(float(f"{low:.7g}"), float(f"{high:.7g}"))
    return Space(**axes)


def _angles(seen: Tensor, starts: Tensor, indices: list[int]) -> list[tuple[int, int]]:
    """Pairs of a cosine and a sine. Either order gives an angle, so the one is taken that starts it near 0 or π."""
    pairs: list[tuple[int, int]] = []
    for first, second in itertools.combinations(indices, 2):
        is_free = not {first, second} & {*itertools.chain(*pairs)}
        if is_free and (seen[:, [first, second]].square().sum(-1) - 1).abs().max() < _ON_THE_CIRCLE:
            lead = starts[:, second].mean().abs() - starts[:, first].mean().abs()
            pairs.append((second, first) if lead > 0.5 else (first, second))
    return pairs


def _rounded_outward(low: float, high: float) -> tuple[float, float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 10))
    return math.floor(low / unit) * unit, math.ceil(high / unit) * unit
