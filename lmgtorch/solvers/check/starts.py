"""Where the check's rollouts start."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from torch import Tensor

from lmgtorch import checks
from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.errors import InputError
from lmgtorch.solvers.local.target import Target, VerifiedLaw
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.task import Task

_MOST_GIVEN, _SCATTERED, _NEAR, _GRADED = 256, 128, 16, 40
_NEAR_SHARE, _FARTHEST_SHARE = 0.01, 0.6  # of the ranges


class Starts(NamedTuple):
    states: Float[Tensor, "n state"]
    is_main: Bool[Tensor, " n"]
    """The starts over which the share is reported: the user's, or else states from all over the ranges."""
    is_near: Bool[Tensor, " n"]
    """Close to the target, where any controller must work. The other rows lie between, to compare controllers."""
    is_noisy: Bool[Tensor, " n"]
    """With Gaussian actions, the main rollouts have the baseline's noise, which the game counts on."""
    are_given: bool
    description: str


def checked_starts(task: Task, starts: Tensor | ArrayLike | None) -> Float[Tensor, "n state"] | None:
    if starts is None:
        return None
    x, space = checks.as_tensor("starts", starts).detach().double(), task.state
    if x.ndim != 2 or x.shape[1] != len(space) or not len(x):
        raise InputError(f"starts must have shape (n, {len(space)}) for {', '.join(space.names)}, not {tuple(x.shape)}")
    low, high, periodic = space.bounds(x)
    slack = 1e-6 * (high - low)  # for an environment that clips its state in float32
    if len(outside := (~(x.isfinite() & (periodic | ((x >= low - slack) & (x <= high + slack))))).nonzero()):
        row, axis = outside[0].tolist()
        raise InputError(
            f"starts must be finite and within the ranges, but row {row} has {space.names[axis]} = {x[row, axis]:g}, "
            f"and that range is [{low[axis]:g}, {high[axis]:g}]"
        )
    return space.confine(x)


def choose_starts(modelled: ModelledTask, target: Target, given: Tensor | None) -> Starts:
    task, has_noise = modelled.task, not modelled.task.bounded
    if given is None:
        main, description = _default_starts(modelled, target)
    else:
        main = given[:1] if (given == given[0]).all() and not has_noise else given
        main, description = main[:: (len(main) - 1) // _MOST_GIVEN + 1].to(modelled.device), "the given starts"
    near, graded = _around_target(modelled, target)
    if task.is_episodic:
        near, graded = near[:0], graded[:0]
    elif has_noise:  # these then show whether the policy overshoots, which the rollouts near a target do too
        graded = graded if task.goal is not None else graded[:0]
    elif given is not None or task.goal is not None:  # they serve only to choose the handover for unknown starts
        graded = graded[:0]
    states = task.state.confine(torch.cat([main, near, graded]))
    kinds = torch.cat([torch.full((len(part),), kind) for kind, part in enumerate((main, near, graded))])
    kept = ~task.in_goal(states) & ~task.is_forbidden(states)
    kinds = kinds.to(kept.device)[kept]
    if given is not None and not (kinds == 0).any():
        return choose_starts(modelled, target, None)  # no start is left from which anything is to be done
    return Starts(states[kept], kinds == 0, kinds == 1, (kinds == 0) & has_noise, given is not None, description)


def _default_starts(modelled: ModelledTask, target: Target) -> tuple[Tensor, str]:
    space, model = modelled.task.state, modelled.model.inner
    if isinstance(model, LearnedModel) and len(model.data_starts):
        x = space.confine(model.data_starts.to(modelled.sample_states))
        if not (modelled.task.in_goal(x) | modelled.task.is_forbidden(x)).all():
            return x, "starts taken from the model's data"
    x = space.scatter(_SCATTERED, modelled.device)
    if space.angles and target.rest is not None:
        # Most scattered states move fast and may be past saving, so half are put at rest at any angle.
        at_rest = torch.where(space.bounds(x).periodic, x, target.state.lerp(x, _NEAR_SHARE))
        x = torch.cat([x[: _SCATTERED // 2], at_rest[_SCATTERED // 2 :]])
    return x, "starts scattered over the ranges"


def _around_target(modelled: ModelledTask, target: Target) -> tuple[Tensor, Tensor]:
    task, x = modelled.task, modelled.sample_states
    low, high, _ = task.state.bounds(x)
    offsets = x - (low + high) / 2
    if task.goal is not None:
        return x[:0], (x - offsets / 2)[:_NEAR]
    near = _NEAR_SHARE * offsets[:_NEAR]
    if isinstance(law := target.law(), VerifiedLaw):  # an unstable plant may be past saving even this close
        near = near / law.region(near).sqrt().clamp(min=1)[:, None]
    shares = _NEAR_SHARE * (_FARTHEST_SHARE / _NEAR_SHARE) ** torch.linspace(0, 1, _GRADED).to(x).sqrt()
    return target.state + near, target.state + shares[:, None] * offsets[-_GRADED:]
