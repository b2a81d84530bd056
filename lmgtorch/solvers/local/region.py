"""Find the region in which a regulator works on the model, by rollouts from a series of levels of eᵀPe.

A rollout is good if what it costs is within 25% of how far v falls along it. Once it has settled, that means a total
cost within 25% of v. The region reaches up to the first level at which more than 5% of the rollouts are not good.
"""

import itertools
import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.errors import SolveError
from lmgtorch.policies.joined import LawRegion
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.solvers.local.regulator import Regulator
from lmgtorch.solvers.modelled_task import ModelledTask, Path

SIZES = (0.5, 1.0, 2.0, 4.0, 16.0)
"""The multiples of the region at which the law may take over. The first leaves a margin for errors of the model."""
_WEAK_GAIN = 0.67
_COST_TOLERANCE, _MOST_BAD = 0.25, 0.05
_LEVELS, _SAMPLES_A_LEVEL = 36, 36
# The lowest level, as a share of that at which the actions first clip. If a plant is hard to balance, the slight
# curvature of a learned model leaves a region that is thousands of times narrower.
_LOWEST_LEVEL = 2.0**-27
# A cost with a kink looks quadratic at one scale only, so the law must be good over this wide a span of levels.
_SHORTEST_SPAN = 30
_SETTLED = 0.02
_DEMAND_TIMES = (0, 1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200)


def region_of(modelled: ModelledTask, regulator: Regulator, law: LocalLaw) -> tuple[LawRegion, float]:
    """The region, and the largest of `SIZES` from which the law still converges when the actuator is weak.

    Raises `SolveError`, with the reason, if the law works in no region.
    """
    low, high, _ = modelled.task.state.bounds(regulator.state)
    widths = high - low
    eigenvalues, vectors = torch.linalg.eigh(regulator.matrix * widths * widths[:, None])
    factor = vectors * eigenvalues.clamp(min=1e-14 * float(eigenvalues[-1])).sqrt() / widths[:, None]
    demand = _demand(modelled, regulator)

    anywhere = law.error(modelled.sample_states)
    highest = float(_level(anywhere, factor).max())
    first_clip = min(LawRegion(factor, demand, 0).first_clip, highest)
    levels = torch.logspace(math.log10(_LOWEST_LEVEL * first_clip), math.log10(highest), _LEVELS).to(widths)
    errors = _samples(modelled, regulator, factor, demand, levels, anywhere)
    errors = law.error(modelled.task.state.confine(regulator.state + errors))
    is_good, is_safe, bears_weakness = _try_from(modelled, regulator, law, factor, errors)
    nearest = (_level(errors, factor).log()[:, None] - levels.log()).abs().argmin(1)

    first, last = _good_span(nearest, is_good, is_safe)
    if last < first or levels[last] < _SHORTEST_SPAN * levels[first]:
        raise SolveError("the model is not close to linear, or the cost not close to quadratic, even near the target")
    # From the errors at which it never clips, the law may be good much further out. On a linear plant it always is.
    unclipped = (errors @ demand).abs().amax(-1) <= 1
    wider = max(last, _good_span(nearest[unclipped], is_good[unclipped], is_safe[unclipped])[1])
    shrink = 0.0 if wider == _LEVELS - 1 else float(levels[last] / levels[wider])
    region = LawRegion(factor / levels[last].sqrt(), demand, shrink)
    distances, safe_size = region(errors), SIZES[0]
    for smaller, size in itertools.pairwise(SIZES):
        shell = (distances > smaller**2) & (distances <= 2 * size**2)  # the law has some weight up to there
        if (shell & ~(bears_weakness & is_safe)).sum() > _MOST_BAD * shell.sum():
            break
        safe_size = size
    return region, safe_size


def _level(errors: Tensor, factor: Tensor) -> Tensor:
    return (errors @ factor).square().sum(-1)


def _demand(modelled: ModelledTask, regulator: Regulator) -> Float[Tensor, "state columns"]:
    low, high, _ = modelled.task.action.bounds(regulator.action)
    room = (regulator.action - low).minimum(high - regulator.action).clamp(min=1e-300)
    stride = max(modelled.crossing_steps // 100, 1)
    times = sorted({0, 1, *(stride * time for time in _DEMAND_TIMES)})
    return torch.cat([(regulator.gain / room[:, None]) @ regulator.closed_loop.matrix_power(time) for time in times]).T


def _samples(
    modelled: ModelledTask, regulator: Regulator, factor: Tensor, demand: Tensor, levels: Tensor, anywhere: Tensor
) -> Float[Tensor, "n state"]:
    """Errors at each level, in three kinds of direction: even on the ellipsoid, even in the ranges, and slow."""
    count, generator = len(levels) * _SAMPLES_A_LEVEL // 3, torch.Generator().manual_seed(0)
    normal = torch.randn(count, len(factor), generator=generator, dtype=torch.float64).to(factor)
    in_ranges = anywhere[torch.randint(len(anywhere), (count,), generator=generator)]
    # Adding the slow part of a motion to its start gives errors that are large and yet ask little of the actions.
    later = in_ranges @ regulator.closed_loop.matrix_power(modelled.crossing_steps // 2).T + 1e-6 * in_ranges
    directions = torch.stack([normal @ factor.inverse(), in_ranges, later], dim=1).view(len(levels), -1, len(factor))
    at_levels = directions * (levels[:, None] / _level(directions, factor)).sqrt()[..., None]
    at_limits = anywhere[:128] / (anywhere[:128] @ demand).abs().amax(-1, keepdim=True).clamp(min=0.99) * 0.99
    return torch.cat([at_levels.flatten(0, 1), at_limits])


def _try_from(
    modelled: ModelledTask, regulator: Regulator, law: LocalLaw, factor: Tensor, errors: Tensor
) -> tuple[Bool[Tensor, " n"], Bool[Tensor, " n"], Bool[Tensor, " n"]]:
    """Whether each rollout is good, whether it keeps out of forbidden states, and whether it bears a weak actuator."""
    task, discount, count = modelled.task, modelled.task.discount or 1.0, len(errors)
    gains = errors.new_tensor([1, _WEAK_GAIN]).repeat_interleave(count)[:, None]
    both = modelled.simulate(
        lambda x: regulator.action.lerp(law.forward(x), gains),
        regulator.state + errors.repeat(2, 1),
        _settling_steps(modelled, regulator, factor),
    )
    first, last = _level(law.error(both.states[[0, -1], count:]), factor)
    bears_weakness, path = both.moved[-1, count:] & (last < first), Path(*(each[:, :count] for each in both))

    errors = law.error(path.states)
    weights = discount ** torch.arange(len(errors)).to(errors)
    spent = weights[:-1] @ (modelled.step_costs(path) - regulator.cost + errors[:-1].square() @ regulator.ridge)
    fall = _level(errors[0], factor) - weights[-1] * _level(errors[-1], factor)
    along_slope = (errors[0] - weights[-1] * errors[-1]) @ regulator.slope
    is_good = path.moved[-1] & ((spent - along_slope - fall).abs() <= _COST_TOLERANCE * fall)
    trespassed = task.is_forbidden(path.states[0]) | task.trespasses(path.states[:-1], path.states[1:]).any(0)
    return is_good, ~trespassed, bears_weakness


def _settling_steps(modelled: ModelledTask, regulator: Regulator, factor: Tensor) -> int:
    """Until the linear loop has settled from every direction, but no longer than a few of the plant's time scales."""
    whitened, steps = factor.T @ regulator.closed_loop @ factor.T.inverse(), 10
    while steps < 2 * modelled.crossing_steps and torch.linalg.norm(whitened.matrix_power(steps), 2) ** 2 > _SETTLED:
        steps = round(1.3 * steps)
    return steps


def _good_span(nearest: Tensor, is_good: Tensor, is_safe: Tensor) -> tuple[int, int]:
    """The first unbroken run of good levels. Those below it are so small that rounding decides them."""
    counts, bad, unsafe = (nearest[rows].bincount(minlength=_LEVELS) for rows in (slice(None), ~is_good, ~is_safe))
    passes = ((bad <= _MOST_BAD * counts) & (unsafe.cumsum(0) == 0)).tolist()
    first = next((index for index, each in enumerate(passes) if each and counts[index]), _LEVELS)
    return first, next((index for index in range(first, _LEVELS) if not passes[index]), _LEVELS) - 1
