"""Maps of many controllers in one picture."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmgtorch.report.canvas import Picture, panels, picture, text


class Tile(NamedTuple):
    """A map that can be drawn alone, or among others."""

    caption: str
    draw: Callable[[Axes], None]

    def alone(self, tag: str) -> Picture:
        figure, (axes,) = panels(1, width=5.5, height=4.2)
        self.draw(axes)
        return picture(tag, self.caption, figure)


def gallery(
    tag: str, caption: str, rows: Sequence[str], columns: Sequence[str], tiles: Mapping[tuple[str, str], Tile]
) -> Picture:
    """Tiles by the names of their row and their column."""
    width, height = 3.0 * len(columns) + 0.7, 2.2 * len(rows) + 0.7
    # Fixed margins, since a layout engine would take most of the time.
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.9 / width, "right": 1 - 0.35 / width, "bottom": 0.5 / height, "top": 1 - 0.35 / height}
    grid = figure.add_gridspec(len(rows), len(columns), wspace=0.3, hspace=0.25, **margins)
    for (row, column), tile in tiles.items():
        axes = figure.add_subplot(grid[rows.index(row), columns.index(column)])
        tile.draw(axes)
        axes.set(xlabel=axes.get_xlabel() * (row == rows[-1]), ylabel=axes.get_ylabel() * (column == columns[0]))
    for axes in figure.axes:
        axes.tick_params(labelsize=7)
        if axes.get_label() == "<colorbar>":
            axes.set_ylabel("")
    for index, row in enumerate(rows):
        box = grid[index, 0].get_position(figure)
        figure.text(0.1 / width, (box.y0 + box.y1) / 2, text(row), rotation=90, va="center")
    for index, column in enumerate(columns):
        box = grid[0, index].get_position(figure)
        figure.text(box.x0 + 0.4 * box.width, 1 - 0.22 / height, text(column), ha="center")
    return picture(tag, caption, figure, dpi=90)
