"""Compile a controller, in a form that does as well as the controller on its own model.

A controller does not hold its task's cost, so the two are compared start by start: by v along their rollouts, and by
whether those touch forbidden states.
"""

import math
import zlib
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from lmgtorch.control.c.compiled import CompiledFeedback, Library, find_compiler
from lmgtorch.control.c.portable import default_forms
from lmgtorch.control.c.rollouts import advanced, rollout_steps, typical_starts, value_at
from lmgtorch.control.contents import Contents
from lmgtorch.control.feedback import BaseFeedback
from lmgtorch.errors import ExportError
from lmgtorch.parts import Part
from lmgtorch.policies.action_nodes import ActionNodePolicy
from lmgtorch.policies.base import Policy
from lmgtorch.regions import RegionMap

_STARTS, _FEWEST_STEPS, _MOST_STEPS = 128, 200, 1000
_STARTS_WITH_FORBIDDEN_STATES, _PIECES = 1024, 8  # a touch matters even if it is rare
# A rollout is worse if it ends higher by this share of a typical v, or if its mean v is higher by this share.
_HIGHER_AT_THE_END, _HIGHER_ON_THE_WAY = 0.01, 0.15
_MOST_WORSE = 0.03

_BUILT: WeakKeyDictionary[Policy, tuple[str, Library]] = WeakKeyDictionary()


class _Rollouts(NamedTuple):
    values: Float[Tensor, "steps n"]
    touched: Bool[Tensor, " n"]
    """Whether each one met a forbidden state."""


def checked_library(contents: Contents, start: Callable[[], BaseFeedback]) -> Library:
    """It is built again only if the controller has changed. `start` gives the controller itself."""
    version = repr([_fingerprint(each) for each in (contents.policy, contents.estimator, contents.tracking)])
    if _BUILT.get(contents.policy, (None,))[0] != version:
        _BUILT[contents.policy] = version, _built(contents, start)
    return _BUILT[contents.policy][1]


def _fingerprint(value: object) -> object:
    if isinstance(value, Tensor):
        return zlib.crc32(value.contiguous().numpy(force=True).data)
    if isinstance(value, Part | nn.Module):
        return list(map(_fingerprint, (value.arguments() if isinstance(value, Part) else value.state_dict()).values()))
    return value


@torch.no_grad()
def _built(contents: Contents, start: Callable[[], BaseFeedback]) -> Library:
    compiler, forbidden = find_compiler(), _forbidden(contents.policy)
    x = typical_starts(contents, _STARTS if forbidden is None else _STARTS_WITH_FORBIDDEN_STATES)
    expected = _rollouts(contents, start(), x, forbidden)
    for portable in default_forms(contents):
        library = Library(portable, compiler)
        if (shortfall := _shortfall(_rollouts(contents, CompiledFeedback(library), x, forbidden), expected)) is None:
            return library
    raise ExportError(
        f"the controller cannot be compiled: on its own model, with {portable.approximation}, it {shortfall}. "
        "Call start() instead"
    )


def _forbidden(policy: Policy) -> RegionMap | None:
    """Only a grid's policy for actions with limits holds a map of them."""
    return next((each.baseline.forbidden for each in policy.modules() if isinstance(each, ActionNodePolicy)), None)


def _rollouts(contents: Contents, feedback: BaseFeedback, x: Tensor, forbidden: RegionMap | None) -> _Rollouts:
    system, path = contents.system, [x]
    usual = None if system.exogenous is None else system.exogenous.middle(x)
    for _ in range(rollout_steps(contents, _FEWEST_STEPS, _MOST_STEPS)):
        path.append(x := advanced(contents, x, feedback(x[:, system.sensing.measured], exogenous=usual)))
    states = torch.stack(path)
    values = value_at(contents, states.flatten(0, 1)).view(len(path), -1)
    touches = torch.zeros_like(values[1:], dtype=torch.bool) if forbidden is None else _touches(forbidden, states)
    if contents.diagnostics.horizon == "first exit":  # what happens after the goal does not count
        values = values.cummin(0).values
        touches &= values[:-1] > values[-1]
    return _Rollouts(values, touches.any(0))


def _touches(forbidden: RegionMap, states: Float[Tensor, "steps n state"]) -> Bool[Tensor, "steps-1 n"]:
    """The map errs toward touching by a part of each move, so the moves that it suspects are tested in pieces."""
    start, end = states[:-1], states[1:]
    touches = forbidden.is_touched(start, end)
    shares = torch.linspace(0, 1, _PIECES + 1).to(states)[:, None, None]
    points = start[touches] + shares * forbidden.space.wrap(end[touches] - start[touches])
    return touches.masked_scatter(touches, forbidden.is_touched(points[:-1], points[1:]).any(0))


def _shortfall(found: _Rollouts, expected: _Rollouts) -> str | None:
    if share := _share_worse(found.touched & ~expected.touched, expected.touched & ~found.touched, allowed=0):
        return f"touches forbidden states from {share:.1%} of the starts where the controller does not"
    both = torch.stack([found.values, expected.values]) - expected.values.min()
    ends, means = both[:, -len(found.values) // 4 :].mean(1), both.mean(1)
    # A controller with no local law hovers near its target, and a difference within that is no fault.
    margin = _HIGHER_AT_THE_END * both[1, 0].median() + ends[1].quantile(0.25)
    for (ours, theirs), excess in ((ends, margin), (means, margin + _HIGHER_ON_THE_WAY * means.amin(0))):
        if share := _share_worse(~(ours <= theirs + excess), ours < theirs - excess, _MOST_WORSE):
            return f"does clearly worse from {share:.0%} of the starts"
    return None


def _share_worse(is_worse: Bool[Tensor, " n"], is_better: Bool[Tensor, " n"], allowed: float) -> float:
    """0 unless more starts do worse than do better, by more than that share and more than chance would explain."""
    worse, better, count = int(is_worse.sum()), int(is_better.sum()), len(is_worse)
    return worse / count if worse - better > max(allowed * count, 2 * math.sqrt(worse + better)) else 0.0
