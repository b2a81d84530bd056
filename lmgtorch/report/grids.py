"""Pictures of a grid world."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, Normalize, PowerNorm
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from lmgtorch.report.canvas import Picture, panels, picture
from lmgtorch.tabular import Evaluation, GridWorld
from lmgtorch.tabular.gridworld import ACTIONS, MOVES
from lmgtorch.tabular.layouts import RISKY
from lmgtorch.tabular.problem import Array

_MOST_CELLS_WITH_ARROWS = 40
_MOST_VISIT_MAPS = 3
_ACTION_COLOURS = ("tab:blue", "tab:orange", "tab:green", "tab:purple")


def value_and_policy(world: GridWorld, value: Array, policy: Array) -> list[Picture]:
    values, (axes,) = panels(1, width=5.5, height=4.2)
    values.colorbar(_draw(axes, world, value, colormaps["viridis"]), label="value")
    legend = "The circle is the start, and a star a goal. Walls, and cells with no way to a goal, are grey."
    legend += " Risky cells are outlined in red." * bool((world.grid == RISKY).any())

    actions, (axes,) = panels(1, width=5.5, height=4.2)
    if _is_small(world):
        _draw(axes, world, np.zeros(len(value)), ListedColormap(["white"]))
        for move, chances in zip(MOVES, policy.T, strict=True):
            drawn = ~world.terminal & (chances > 0.02)
            reach = 0.6 * chances[drawn, None] * move
            axes.quiver(*world.cells[drawn].T, *reach.T, angles="xy", scale_units="xy", scale=1, width=0.005)
        caption = "Policy: each arrow is as long as its move is likely."
    else:
        _draw(axes, world, policy.argmax(1), ListedColormap(_ACTION_COLOURS), Normalize(0, len(ACTIONS) - 1))
        patches = [Patch(color=colour, label=name) for name, colour in zip(ACTIONS, _ACTION_COLOURS, strict=True)]
        actions.legend(handles=patches, loc="outside right center")
        caption = "Policy: the likeliest move in each cell."
    return [
        picture("controller/value", f"Value: the cost to go. {legend}", values),
        picture("controller/policy", caption, actions),
    ]


def visits(world: GridWorld, tests: Mapping[float, Evaluation]) -> Picture:
    certainties = sorted(tests, reverse=True)
    shown = [certainties[index] for index in np.unique(np.linspace(0, len(tests) - 1, _MOST_VISIT_MAPS).astype(int))]
    figure, made = panels(len(shown), width=3.9, height=3.2)
    for axes, certainty in zip(made, shown, strict=True):
        image = _draw(axes, world, tests[certainty].visits, colormaps["Blues"], PowerNorm(0.4, vmin=0))
        figure.colorbar(image, shrink=0.8)
        axes.set_title(f"certainty {certainty:g}", fontsize="medium")
    return picture("evaluation/visits", "The expected number of visits to each cell, from the start.", figure)


def cost_against_certainty(tests: Mapping[float, Evaluation], solved_at: float) -> Picture:
    figure, (axes,) = panels(1, width=5.5)
    certainties = sorted(tests)
    costs = np.array([tests[certainty].cost_from_start for certainty in certainties])
    axes.plot(certainties, costs, "o-")
    axes.axvline(solved_at, color="0.4", linestyle="--", linewidth=1, label="solved for")
    finite = costs[np.isfinite(costs)]
    is_steep = len(finite) and 0 < 10 * finite.min() < finite.max()
    axes.set(xlabel="certainty", ylabel="expected cost", yscale="log" if is_steep else "linear")
    axes.legend()
    return picture("evaluation/cost", "The expected cost from the start, as the wind changes.", figure)


def _is_small(world: GridWorld) -> bool:
    return bool(max(world.grid.shape) <= _MOST_CELLS_WITH_ARROWS)


def _draw(axes: Axes, world: GridWorld, by_state: Array, colours: Colormap, norm: Normalize | None = None) -> AxesImage:
    cells = np.ma.masked_invalid(world.image(by_state))
    image = axes.imshow(cells, cmap=colours.with_extremes(bad="0.6"), norm=norm, interpolation="nearest")
    risky = world.grid == RISKY
    if _is_small(world):
        for row, column in np.argwhere(risky):
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color="tab:red", linewidth=0.8))
    elif risky.any() and min(risky.shape) > 1:
        axes.contour(risky, [0.5], colors="tab:red", linewidths=0.6)
    for cells_marked, marker, size in ((world.cells[[world.start]], "o", 7), (world.cells[world.terminal], "*", 13)):
        axes.plot(*cells_marked.T, marker, markersize=size, color="white", markeredgecolor="black", clip_on=False)
    axes.grid(visible=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return image
