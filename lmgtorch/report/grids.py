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
from lmgtorch.report.gallery import Tile
from lmgtorch.tabular import Evaluation, GridWorld
from lmgtorch.tabular.gridworld import ACTIONS, MOVES
from lmgtorch.tabular.layouts import RISKY
from lmgtorch.tabular.problem import Array

_MOST_CELLS_WITH_ARROWS = 40
_MOST_VISIT_MAPS = 3
_VISITS = "The expected number of visits to each cell, from the start"
_ACTION_COLOURS = ("tab:blue", "tab:orange", "tab:green", "tab:purple")


def value(world: GridWorld, values: Array) -> Tile:
    legend = "The circle is the start, and a star a goal. Walls, and cells with no way to a goal, are grey."
    legend += " Risky cells are outlined in red." * bool((world.grid == RISKY).any())

    def draw(axes: Axes) -> None:
        axes.figure.colorbar(_draw(axes, world, values, colormaps["viridis"]), label="value", shrink=0.8)

    return Tile(f"Value: the cost to go. {legend}", draw)


def policy(world: GridWorld, policy: Array) -> Picture:
    actions, (axes,) = panels(1, width=5.5, height=4.2)
    if _is_small(world):
        _draw(axes, world, np.zeros(len(policy)), ListedColormap(["white"]))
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
    return picture("controller/policy", caption, actions)


def visits(world: GridWorld, test: Evaluation, label: str) -> Tile:
    def draw(axes: Axes) -> None:
        axes.figure.colorbar(_draw(axes, world, test.visits, colormaps["Blues"], PowerNorm(0.4, vmin=0)), shrink=0.8)

    return Tile(f"{_VISITS}, tested at {label}.", draw)


def visits_side_by_side(world: GridWorld, tests: Mapping[str, Evaluation]) -> Picture:
    labels = [[*tests][index] for index in np.unique(np.linspace(0, len(tests) - 1, _MOST_VISIT_MAPS).astype(int))]
    figure, made = panels(len(labels), width=3.9, height=3.2)
    for axes, label in zip(made, labels, strict=True):
        visits(world, tests[label], label).draw(axes)
        axes.set_title(label, fontsize="medium")
    return picture("evaluation/visits", f"{_VISITS}.", figure)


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
