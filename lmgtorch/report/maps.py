"""Pictures over the state space."""

import itertools
from functools import partial

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.evaluation.coverage import far_from_data
from lmgtorch.evaluation.episodes import Trajectory
from lmgtorch.report.canvas import Picture, panels, picture, text
from lmgtorch.report.gallery import Tile
from lmgtorch.space import Gaussian, Space
from lmgtorch.task import Task
from lmgtorch.values.network import NetworkValue

_PIXELS = 141
_MOST_DOTS = 4000
_MOST_AXES_CROSSED = 4


def value_and_policy(task: Task, controller: Controller, trajectory: Trajectory) -> list[Picture]:
    drawn = tiles(task, controller, trajectory)
    return [tile.alone(f"controller/{kind}") for kind, tile in drawn.items() if kind != "desirability"]


def tiles(task: Task, controller: Controller, trajectory: Trajectory) -> dict[str, Tile]:
    """v, z and each action over the first two state axes. Any others are held where the episode ends."""
    space, anchor = task.state, task.state.confine(trajectory.states[-1])
    shown = space.part(range(min(len(space), 2)))
    plane = shown.grid([_PIXELS] * len(shown))
    x = torch.cat([plane, anchor[2:].expand(len(plane), -1)], dim=1)
    in_goal, forbidden = task.in_goal(x), task.is_forbidden(x)
    if task.forbidden is not None:  # a thin wall may lie between the picture's pixels
        half_pixel = [*(step / 2 for step in shown.spacing([_PIXELS] * len(shown))), *[0.0] * (len(space) - len(shown))]
        forbidden |= task.forbidden_region(x).map.within(half_pixel)(x)
    held = f", at {space.part(range(2, len(space))).label(anchor[2:])}" if len(space) > 2 else ""
    legend = " The line is one episode, from the circle to the star." * (len(shown) == 2)
    legend += " It is projected onto this slice." * (len(space) > 2)
    legend += " The goal is outlined in green." * bool(in_goal.any()) + " Forbidden states are grey." * bool(
        forbidden.any()
    )

    def draw(values: Tensor, name: str, colours: str, norm: Normalize, axes: Axes) -> None:
        values = values.masked_fill(forbidden, np.nan)
        if len(shown) == 1:
            _draw_line(axes, shown, values, in_goal, forbidden, name)
        else:
            _draw_plane(axes, shown, values, in_goal, name, colours, norm)
            _draw_path(axes, shown, trajectory.states[:, :2], "white" if colours == "viridis" else "black")

    v = controller.value(x)
    # Penalties and states with no way back would use up the whole scale.
    ceiling = 2 * float(v.masked_fill(forbidden, np.nan).nanmedian())
    value = partial(draw, v, "value", "viridis", Normalize(vmax=ceiling if 0 < 5 * ceiling < v.max() else None))
    caveat = " A network is accurate only near the paths on which it was trained." * isinstance(
        controller.value_function, NetworkValue
    )
    drawn = {"value": Tile(f"Value: the cost to go{held}.{legend}{caveat}", value)}
    if not task.bounded:  # with limits the temperature is so low that z is a dot
        z = partial(draw, controller.game.desirability(v - v.min()), "z", "viridis", Normalize(0, 1))
        caption = f"Desirability, scaled to a peak of 1{held}; the value at alpha = 1.{legend}"
        drawn["desirability"] = Tile(caption, z if controller.game.alpha < 1 else value)
    for name, axis, action in zip(task.action.names, task.action.axes, controller(x).T, strict=True):
        norm = CenteredNorm() if isinstance(axis, Gaussian) else Normalize(axis.low, axis.high)
        drawn[f"policy/{name}"] = Tile(
            f"Policy: {name} in each state{held}.", partial(draw, action, name, "RdBu_r", norm)
        )
    return drawn


def data_and_visits(space: Space, data: Transitions, visited: Tensor) -> Picture:
    """Where the data lie against where the controller goes, for pairs of axes."""
    rows, visits = (space.wrap(states[:: len(states) // _MOST_DOTS + 1]) for states in (data.state, visited))
    far = far_from_data(space, visits, data)
    groups = {
        "data": (rows, "0.55"),
        "controller": (visits[~far], "tab:blue"),
        "controller, far from data": (visits[far], "tab:red"),
    }
    pairs = _pairs_of_axes(len(space))
    figure, made = panels(max(len(pairs), 1), width=5.5 if len(pairs) < 2 else 3.7, height=3.7)
    for label, (states, colour) in groups.items():
        if len(states) and not pairs:
            edges = np.linspace(float(min(rows.min(), visits.min())), float(max(rows.max(), visits.max())) + 1e-9, 60)
            made[0].hist(states[:, 0].numpy(), edges.tolist(), color=colour, alpha=0.6, label=label, log=True)
            made[0].set(xlabel=text(space.names[0]), ylabel="steps")
        for axes, pair in zip(made, pairs if len(states) else (), strict=False):
            size, order = (np.clip(3000 / len(states), 3, 20), 2 + (len(states) < 500)) if label == "data" else (3, 2)
            axes.scatter(
                states[:, pair[0]], states[:, pair[1]], s=size, color=colour, linewidths=0, label=label, zorder=order
            )
    for axes, (first, second) in zip(made, pairs, strict=False):
        across, up = space.axes[first], space.axes[second]
        corners = [across.low, across.high, across.high, across.low], [up.low, up.low, up.high, up.high]
        axes.fill(*corners, fill=False, linestyle="--", linewidth=0.8)
        axes.set(xlabel=text(space.names[first]), ylabel=text(space.names[second]))
    figure.legend(
        *made[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, fontsize="small", markerscale=2
    )
    caption = (
        "The data, and the states that the controller visited in its first episodes."
        + " Dashes mark the ranges." * bool(pairs)
        + " The distance from the data counts every axis, not only the two of a panel." * (len(space) > 2)
    )
    return picture("data/coverage", caption, figure)


def _pairs_of_axes(count: int) -> list[tuple[int, int]]:
    """All pairs of a few axes. Of many, each appears once, and a position is beside its rate if the rates come last."""
    if count <= _MOST_AXES_CROSSED:
        return list(itertools.combinations(range(count), 2))
    return [(first, first + count // 2) for first in range((count + 1) // 2)]


def _lines(space: Space) -> list[np.ndarray]:
    return [Space(x=axis).grid([_PIXELS])[:, 0].numpy() for axis in space.axes]


def _draw_line(axes: Axes, space: Space, values: Tensor, in_goal: Tensor, forbidden: Tensor, name: str) -> None:
    (line,) = _lines(space)
    axes.plot(line, values.numpy())
    for region, style in ((in_goal, {"facecolor": "none", "edgecolor": "limegreen"}), (forbidden, {"color": "0.6"})):
        axes.fill_between(line, 0, 1, where=region.tolist(), transform=axes.get_xaxis_transform()).set(**style)
    axes.set(xlabel=text(space.names[0]), ylabel=text(name))


def _draw_plane(
    axes: Axes, space: Space, values: Tensor, in_goal: Tensor, name: str, colours: str, norm: Normalize
) -> None:
    image, goal = (field.reshape(_PIXELS, _PIXELS).T.double().numpy() for field in (values, in_goal))
    clipped = norm.vmax is not None and bool((values > norm.vmax).any())
    mesh = axes.pcolormesh(*_lines(space), image, cmap=colours, norm=norm)
    axes.figure.colorbar(mesh, label=text(name), extend="max" if clipped else "neither")
    if goal.any():
        axes.contour(*_lines(space), goal, [0.5], colors="limegreen")
    axes.grid(visible=False)
    axes.set(facecolor="0.6", xlabel=text(space.names[0]), ylabel=text(space.names[1]))
    axes.set(xlim=(space.axes[0].low, space.axes[0].high), ylim=(space.axes[1].low, space.axes[1].high))


def _draw_path(axes: Axes, space: Space, states: Tensor, colour: str) -> None:
    path = _drawable_path(space, states)
    axes.plot(*path.T, color=colour, linewidth=1.2)
    for index, marker, size in ((0, "o", 7), (-1, "*", 13)):
        inside = bool(space.contains(states[index]))
        axes.plot(*path[index], marker, markersize=size, color="white", markeredgecolor="black", clip_on=not inside)


def _drawable_path(space: Space, states: Tensor) -> np.ndarray:
    """A start at ±π goes on the side that the episode leaves from, and an angle that wraps leaves a gap."""
    periodic = space.bounds(states).periodic
    on_seam = (periodic & (states.abs() > np.pi - 1e-9)).cumprod(0).bool()
    first_off = states.gather(0, on_seam.sum(0, keepdim=True).clamp(max=len(states) - 1))
    path = torch.where(on_seam, np.pi * first_off.sign(), states)
    path[:-1][periodic & (path.diff(dim=0).abs() > np.pi)] = np.nan
    return path.numpy()
