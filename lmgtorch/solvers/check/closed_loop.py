"""Run a whole controller, with its estimator and its limits, on a model that shows it only the readings.

It must settle from the starts, and from its target at each end of every set-point's and measured input's range.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.processes import Process
from lmgtorch.task import Task

_SHORTEST_LEG, _MOST_STEPS, _PATIENCE, _PROGRESS = 100, 8000, 3, 0.02
_RUNAWAY = 2  # widths past a range
_MOST_STARTS, _MOST_AXES_CROSSED = 100, 3


class Settling(NamedTuple):
    share: float
    """Of the starts, from which it settles."""
    cost: float | None
    steps: int
    """Over which `cost` is summed."""
    failures: list[str]
    """The set-points and measured inputs at which it does not."""
    unreachable: list[str]
    """Those at which it comes to rest with an action at its limit."""
    swing: str
    """What it does where it fails."""

    def failure(self, min_share: float) -> str | None:
        if self.share < min_share - 1e-9:
            return f"the controller settles from only {self.share:.0%} of the starts. Where it fails, {self.swing}"
        if self.failures and min_share:
            return f"the controller does not settle at {'; '.join(self.failures)}: {self.swing}"
        return None


@torch.no_grad()
def settle(
    controller: Controller,
    task: Task,
    model: FrozenModel,
    starts: Float[Tensor, "n state"],
    tolerance: float,
    least_steps: int = 0,
) -> Settling:
    """`tolerance` is a share of each range."""
    tracking = controller.tracking
    assert tracking is not None
    starts = starts[:: (len(starts) - 1) // _MOST_STARTS + 1].cpu()
    labels, signals = _signals(task, torch.cat([tracking.setpoint, task.inputs.middle(starts)[len(task.action) :]]))
    x = torch.cat([starts, tracking.centre[: len(task.state)].expand(len(labels), -1)])
    run = _Run(controller, task, model, x, torch.cat([signals[:1].expand(len(starts), -1), signals[1:]]))
    steps, best, stalled = (
        max(tracking.settling_steps, _SHORTEST_LEG, least_steps),
        torch.tensor(torch.inf),
        torch.zeros(len(x)),
    )
    errors, is_limited, cost = run.leg(steps)
    for _ in range(_MOST_STEPS // steps):
        errors, is_limited, _ = run.leg(steps)
        size, swing = errors.abs().amax((0, 2)), (errors.amax(0) - errors.amin(0)).amax(-1)
        is_stuck = is_limited & (swing <= tolerance) & (size > tolerance)
        stalled, best = (stalled + 1) * (size > (1 - _PROGRESS) * best), size.clamp(max=best)
        if ((size <= tolerance) | (stalled >= _PATIENCE) | run.is_lost).all():
            break
    is_start, is_stuck = torch.arange(len(x)) < len(starts), is_stuck & ~run.is_lost
    # One that is still closing in when the time is up is only slow.
    works = ~run.is_lost & ((size <= tolerance) | (stalled == 0))
    works |= is_stuck & (~is_start | (controller.diagnostics.remark is not None))
    worst = int((~works * size).argmax())
    symptom = "oscillates" if swing[worst] > size[worst] / 2 else "stops short of its target"
    return Settling(
        float(works[is_start].double().mean()),
        float(cost[works & is_start].mean()) if (works & is_start).any() else None,
        steps,
        [label for label, each in zip(labels, works[~is_start], strict=True) if not each],
        [label for label, each in zip(labels, is_stuck[~is_start], strict=True) if each],
        "the state runs away" if run.is_lost[worst] else f"it {symptom}, by {size[worst]:.1%} of the range",
    )


def _signals(task: Task, default: Tensor) -> tuple[list[str], Tensor]:
    """The default set-points and measured inputs, and then each of them at either end, and the set-points together."""
    labels, rows = [], [default]
    axes = [(kind, *pair) for kind, space in task.signals.items() for pair in zip(space.names, space.axes, strict=True)]
    for index, (kind, name, axis) in enumerate(axes):
        for end in (axis.low, axis.high):
            labels.append(f"{'the set-point ' * (kind == 'setpoint')}{name} = {end:g}")
            rows.append(default.index_fill(0, torch.tensor(index), end))
    if task.setpoint is not None and 1 < len(task.setpoint) <= _MOST_AXES_CROSSED:
        for corner in itertools.product(*((axis.low, axis.high) for axis in task.setpoint.axes)):
            rows.append(torch.cat([default.new_tensor(corner), default[len(corner) :]]))
            labels.append(f"the set-points {task.setpoint.label(rows[-1][: len(corner)])}")
    return labels, torch.stack(rows)


class _Run:
    def __init__(self, controller: Controller, task: Task, model: FrozenModel, x: Tensor, signals: Tensor) -> None:
        tracking = controller.tracking
        assert tracking is not None
        self._task, self._model, self._feedback, self._tracking = task, model, controller.start(), tracking
        self._setpoint, self._exogenous = signals.tensor_split([len(tracking.setpoint)], dim=1)
        self._state, self.is_lost = x, torch.zeros(len(x), dtype=torch.bool)
        self._has_arrived = self.is_lost.clone()
        if isinstance(process := model.inner, Process):
            self._state = process.state_at_rest(x).cpu()
        judged = tracking.band.isfinite()
        self._judged = [axis for axis, counts in zip(tracking.observed, judged, strict=True) if counts]

    def leg(self, steps: int) -> tuple[Float[Tensor, "steps n judged"], Bool[Tensor, " n"], Float[Tensor, " n"]]:
        """The offsets from the aim as shares of the ranges, whether an action stayed at a limit, and the cost."""
        task, space, tracker, declared = self._task, self._task.state, self._feedback.tracker, len(self._task.state)
        assert tracker is not None
        states, aims, actions = [], [], []
        for _ in range(steps):
            z = self._state
            u = self._feedback.advance(z[:, task.sensing.measured], setpoint=self._setpoint, exogenous=self._exogenous)
            device = self._model.precision.device
            ahead = self._model(z.to(device), torch.cat([u, self._exogenous], dim=1).to(device)).cpu()
            self.is_lost |= ~self._has_arrived & self._in_region(task.trespasses, z, ahead)
            self._has_arrived |= self._in_region(task.arrives, z, ahead)
            self.is_lost |= ~self._has_arrived & ~(
                space.contains(ahead[:, :declared], _RUNAWAY) & ahead.isfinite().all(-1)
            )
            self._state = torch.where((self.is_lost | self._has_arrived)[:, None], z, ahead)
            states.append(z[:, :declared])
            aims.append(tracker.aim[:, :declared])
            actions.append(u)
        x, u, (low, high, _) = torch.stack(states), torch.stack(actions), space.bounds(states[0])
        wanted = torch.stack(aims) + self._tracking.centre[:declared]
        wanted[..., task.set_axes] = self._setpoint[:, : len(task.set_axes)]
        errors = space.wrap(x - wanted) / (high - low)
        least, most, _ = task.action.bounds(u)
        visited = x.flatten(0, 1).to(device)
        costs = task.cost_anywhere(visited) + task.step_action_cost(visited, u.flatten(0, 1).to(device))
        is_limited = ((u <= least) | (u >= most)).all(0).any(-1)
        errors = errors[..., self._judged] if task.goal is None else (~self._has_arrived).to(x)[None, :, None]
        return errors, is_limited, costs.cpu().view(steps, -1).sum(0)

    def _in_region(self, test: Callable[[Tensor, Tensor], Tensor], before: Tensor, after: Tensor) -> Tensor:
        if self._task.goal is None and self._task.forbidden is None:
            return torch.zeros_like(self.is_lost)
        device, declared = self._model.precision.device, len(self._task.state)
        return test(before[:, :declared].to(device), after[:, :declared].nan_to_num().to(device)).cpu()
