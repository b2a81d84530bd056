"""Compile a controller, with a table that is fine enough to do as well as the controller on its own model.

A controller does not hold its task's cost, so the two are compared by v along their rollouts, start by start.
"""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.c.compiled import CompiledFeedback, Library, find_compiler
from lmgtorch.control.c.portable import Portable, default_resolutions
from lmgtorch.control.contents import Contents
from lmgtorch.control.feedback import BaseFeedback
from lmgtorch.dynamics.processes import Process
from lmgtorch.errors import ExportError
from lmgtorch.policies.base import Policy

_STARTS, _FEWEST_STEPS, _MOST_STEPS = 128, 200, 1000
_RUNAWAY = 2  # widths past a range
# A rollout is worse if it ends higher by this share of a typical v, or if its mean v is higher by this share.
_HIGHER_AT_THE_END, _HIGHER_ON_THE_WAY = 0.01, 0.15
_MOST_WORSE = 0.03

_BUILT: WeakKeyDictionary[Policy, tuple[str, Library]] = WeakKeyDictionary()


def checked_library(contents: Contents, start: Callable[[], BaseFeedback]) -> Library:
    """It is built again only if the controller has changed. `start` gives the controller itself."""
    sums = [float(each.sum()) for part in (contents.policy, contents.model) for each in part.state_dict().values()]
    version = repr([sums, getattr(contents.estimator, "smoothing", None), id(contents.tracking)])
    if _BUILT.get(contents.policy, (None,))[0] != version:
        _BUILT[contents.policy] = version, _built(contents, start)
    return _BUILT[contents.policy][1]


@torch.no_grad()
def _built(contents: Contents, start: Callable[[], BaseFeedback]) -> Library:
    compiler, x = find_compiler(), _starts(contents)
    expected = _values_along(contents, start(), x)
    for resolution in default_resolutions(contents):
        library = Library(portable := Portable(contents, resolution), compiler)
        if not (worse := _share_worse(contents, _values_along(contents, CompiledFeedback(library), x), expected)):
            return library
    raise ExportError(
        f"the controller cannot be compiled: with {portable.approximation}, it does clearly worse on its own model "
        f"from {worse:.0%} of the starts. Call start() instead"
    )


def _starts(contents: Contents) -> Float[Tensor, "n state"]:
    """At every distance from the state with the lowest v. Half of them have any angles."""
    space, x = contents.system.state, contents.system.state.scatter(8 * _STARTS)
    centre = x[_value(contents, contents.estimator.whole_state(x)).argmin()]
    if contents.tracking is not None:
        centre = contents.tracking.centre[: len(space)]
    reach = torch.linspace(0, 1, _STARTS, dtype=x.dtype)[:, None].square().repeat(1, len(space))
    reach[::2, space.angles] = 1
    x = centre + reach * space.wrap(x[:_STARTS] - centre)
    return process.state_at_rest(x).cpu() if isinstance(process := contents.model.inner, Process) else x


def _values_along(contents: Contents, feedback: BaseFeedback, x: Tensor) -> Float[Tensor, "steps n"]:
    system, precision, path = contents.system, contents.model.precision, [x]
    usual = None if system.exogenous is None else system.exogenous.middle(x)
    for _ in range(min(max(2 * (contents.diagnostics.rollout_steps or 0), _FEWEST_STEPS), _MOST_STEPS)):
        u = feedback(x[:, system.sensing.measured], exogenous=usual)
        ahead = contents.model.forward(x.to(precision.device), u.to(precision.device)).cpu()
        is_sound = system.state.contains(ahead[:, : len(system.state)], _RUNAWAY) & ahead.isfinite().all(-1)
        path.append(x := torch.where(is_sound[:, None], ahead, x))
    return _value(contents, torch.cat(path)).view(len(path), -1)


def _value(contents: Contents, x: Tensor) -> Tensor:
    value = contents.value_function
    held = next(each for each in value.state_dict().values() if each.is_floating_point())
    return torch.cat([value.forward(part.to(held)) for part in x.split(value.rows_at_once)]).to(x)


def _share_worse(contents: Contents, found: Tensor, expected: Tensor) -> float:
    """0 unless more starts do worse than do better, by more than chance would explain."""
    both = torch.stack([found, expected]) - expected.min()
    if contents.diagnostics.horizon == "first exit":  # what happens after the goal does not count
        both = both.cummin(1).values
    ends, means = both[:, -len(found) // 4 :].mean(1), both.mean(1)
    # A controller with no local law hovers near its target, and a difference within that is no fault.
    margin = _HIGHER_AT_THE_END * both[1, 0].median() + ends[1].quantile(0.25)
    for (ours, theirs), allowed in ((ends, margin), (means, margin + _HIGHER_ON_THE_WAY * means.amin(0))):
        excess = ours - theirs
        worse, better = int((~(excess <= allowed)).sum()), int((excess < -allowed).sum())
        if worse - better > max(_MOST_WORSE * _STARTS, 2 * math.sqrt(worse + better)):
            return worse / _STARTS
    return 0.0
