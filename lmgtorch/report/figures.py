"""The pictures of a report. They use no pyplot, so they need no display and keep no global state."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.dynamics import FitStep
from lmgtorch.evaluation.evaluate import METRICS, Outcome
from lmgtorch.evaluation.trial import Trajectory
from lmgtorch.solver.solution import SolverStep
from lmgtorch.space import Space
from lmgtorch.task import System

_MAP_PIXELS = 161
_MOST_TRAJECTORIES = 6


class Picture(NamedTuple):
    tag: str
    """Its name in TensorBoard."""
    caption: str
    png: bytes


def model_loss(steps: Sequence[FitStep]) -> Picture:
    figure, (axes,) = _panels(1, width=5.5)
    numbers = [step.step for step in steps]
    axes.plot(numbers, [step.training_loss for step in steps], ".-", label="training")
    axes.plot(numbers, [step.held_out_loss for step in steps], ".-", label="held out")
    axes.set(xlabel="training step, or candidate tried", ylabel="loss")
    losses = [loss for step in steps for loss in (step.training_loss, step.held_out_loss)]
    if max(losses) > 10 * min(losses) > 0:
        axes.set_yscale("log")
    else:  # from zero, so that differences in the fifth digit look as small as they are
        axes.set_ylim(0, 1.2 * max(losses) or 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return _picture("model/fit", "Model loss: mean squared error over the variance of the change of state.", figure)


def solver_residual(steps: Sequence[SolverStep]) -> Picture:
    figure, (axes,) = _panels(1, width=5.5)
    for basis in dict.fromkeys(step.basis for step in steps):
        axes.plot(
            *zip(*((step.step, step.residual) for step in steps if step.basis == basis), strict=True), ".-", label=basis
        )
    axes.set(xlabel="step", ylabel="residual", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return _picture("solver/convergence", "Residual at the collocation states, over the largest one-step cost.", figure)


def maps(controller: Controller, trajectory: Trajectory) -> list[Picture]:
    """v and each action over the first two state axes. Any others are held where v is lowest."""
    space = controller.state
    shown = Space(**dict(zip(space.names[:2], space.axes, strict=False)))
    plane, anchor = shown.grid([_MAP_PIXELS] * len(shown)), controller.cheapest_state().cpu()
    x = torch.cat([plane, anchor[2:].expand(len(plane), -1)], dim=1)
    held = "".join(f", at {name} = {float(value):.3g}" for name, value in zip(space.names[2:], anchor[2:], strict=True))
    line = " The line is one episode, from the circle to the star." if len(shown) == 2 else ""

    value, (axes,) = _panels(1, width=5.5, height=4.2)
    _draw_map(axes, shown, controller.value(x), "v", trajectory, signed=False)
    policy, panels = _panels(len(controller.action), width=5.5, height=4.2)
    for axes, name, action in zip(panels, controller.action.names, controller(x).T, strict=True):
        _draw_map(axes, shown, action, name, trajectory, signed=True)
    return [
        _picture("controller/value", f"Value: the cost to go{held}.{line}", value),
        _picture("controller/policy", f"Policy: the action in each state{held}.{line}", policy),
    ]


def trajectories(system: System, outcomes: Sequence[Outcome]) -> Picture:
    names = [*system.state.names, *system.action.names]
    figure, panels = _panels(len(names), width=3.7)
    for index in np.unique(np.linspace(0, len(outcomes) - 1, _MOST_TRAJECTORIES).round().astype(int)):
        states, actions = outcomes[index].trajectory
        series = [*_without_jumps(system.state, _off_the_seam(system.state, states)).T, *actions.numpy().T]
        for axes, values in zip(panels, series, strict=True):
            axes.plot(
                np.arange(len(values)) * system.dt, values, linewidth=1.2, label=_label(outcomes[index].parameters)
            )
    for axes, name in zip(panels, names, strict=True):
        axes.set(xlabel="time (s)", ylabel=_text(name))
    if len(outcomes) > 1:
        panels[0].legend(fontsize="small")
    return _picture("evaluation/trajectory", "The first episode on the plant.", figure)


def metrics(outcomes: Sequence[Outcome]) -> Picture:
    """Each metric against the parameter with the most values, with a line for each setting of the others."""
    names = list(outcomes[0].parameters)
    across = max(names, key=lambda name: len({outcome.parameters[name] for outcome in outcomes}))
    lines: dict[str, list[Outcome]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.parameters[across]):
        others = {name: value for name, value in outcome.parameters.items() if name != across}
        lines.setdefault(_label(others), []).append(outcome)

    figure, panels = _panels(len(METRICS), width=2.9)
    for axes, (metric, title) in zip(panels, METRICS.items(), strict=True):
        for label, line in lines.items():
            mean, low, high = np.array([outcome.metrics()[metric] or (None,) * 3 for outcome in line], dtype=float).T
            positions = [outcome.parameters[across] for outcome in line]
            axes.errorbar(positions, mean, [mean - low, high - mean], marker="o", markersize=4, capsize=3, label=label)
        axes.set(xlabel=_text(across), title=title)
    panels[0].set_ylim(-0.03, 1.03)
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    if len(lines) > 1:
        panels[0].legend(fontsize="small")
    return _picture("evaluation/metrics", "Means over the episodes, with 95% confidence intervals.", figure)


def _draw_map(axes: Axes, space: Space, values: Tensor, name: str, trajectory: Trajectory, *, signed: bool) -> None:
    lines = [Space(x=axis).grid([_MAP_PIXELS])[:, 0].numpy() for axis in space.axes]
    axes.set_xlabel(_text(space.names[0]))
    if len(space) == 1:
        axes.plot(lines[0], values.numpy())
        axes.set_ylabel(_text(name))
        return
    image = values.reshape(_MAP_PIXELS, _MAP_PIXELS).T.numpy()
    mesh = axes.pcolormesh(
        *lines, image, cmap="RdBu_r" if signed else "viridis", norm=CenteredNorm() if signed else None
    )
    axes.figure.colorbar(mesh, label=_text(name))
    axes.grid(visible=False)
    axes.set(
        ylabel=_text(space.names[1]),
        xlim=(space.axes[0].low, space.axes[0].high),
        ylim=(space.axes[1].low, space.axes[1].high),
    )
    path, colour = _off_the_seam(space, trajectory.states[:, :2]), "black" if signed else "white"
    axes.plot(*_without_jumps(space, path).T, color=colour, linewidth=1.2)
    for end, marker, size in ((path[0], "o", 7), (path[-1], "*", 13)):
        inside = bool(space.contains(end))
        axes.plot(*end.numpy(), marker, markersize=size, color="white", markeredgecolor="black", clip_on=not inside)


def _off_the_seam(space: Space, states: Tensor) -> Tensor:
    """The states, with a start at ±π put on the side that the episode leaves from."""
    on_seam = (space.bounds(states).periodic & (states.abs() > np.pi - 1e-9)).cumprod(0).bool()
    first_off = states.gather(0, on_seam.sum(0, keepdim=True).clamp(max=len(states) - 1))
    return torch.where(on_seam, np.pi * first_off.sign(), states)


def _without_jumps(space: Space, states: Tensor) -> np.ndarray:
    """The states, with a gap in place of the stroke across the plot where an angle wraps."""
    drawn = states.clone()
    drawn[:-1][space.bounds(states).periodic & (states.diff(dim=0).abs() > np.pi)] = np.nan
    return drawn.numpy()


def _panels(count: int, *, width: float, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    columns = min(count, 4)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.grid(alpha=0.25)
    return figure, panels


def _picture(tag: str, caption: str, figure: Figure) -> Picture:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return Picture(tag, caption, buffer.getvalue())


def _label(parameters: dict[str, float]) -> str:
    return _text(", ".join(f"{name} = {value:g}" for name, value in parameters.items()))


def _text(name: str) -> str:
    """A user's name, kept from being read as a formula."""
    return name.replace("$", r"\$")
