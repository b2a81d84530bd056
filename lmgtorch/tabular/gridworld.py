"""The paper's grid world (its Section 3): four moves, and a wind that blows down."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, sparse

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.tabular.layouts import FREE, GOAL, RISKY, START, WALL, Grid, parse_grid, read_grid
from lmgtorch.tabular.problem import Array, Matrix, tidy, vector

Cell = Sequence[int]

ACTIONS = ("up", "down", "left", "right")
MOVES = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]])
"""In (column, row), with row 0 at the top."""


class GridWorld:
    """The states are the cells that connect to a goal, numbered row by row.

    Args:
        layout: Rows of `.` (free), `#` (risky), `@` (wall), `S` (start) and `G` (goal), or a Moving AI map's text.
        start, goal: A (column, row), in place of the layout's own.
    """

    def __init__(
        self,
        layout: str | Sequence[str] | Grid,
        start: Cell | None = None,
        goal: Cell | None = None,
        step_cost: float = 1.0,
        risky_cost: float = 200.0,
    ) -> None:
        if isinstance(layout, np.ndarray) and layout.ndim == 2 and layout.dtype == "U1":
            layout = list(map("".join, layout.tolist()))
        if not isinstance(layout, Sequence | np.ndarray) or not all(isinstance(row, str) for row in layout):
            raise InputError(f"the layout must be text, or a list of rows of text, not {layout!r}")
        self.grid = parse_grid(layout if isinstance(layout, str) else "\n".join(layout), "the layout")
        self.grid[(self.grid == START) & (start is not None)] = FREE
        self.grid[(self.grid == GOAL) & (goal is not None)] = FREE
        for mark, name, cell in ((GOAL, "goal", goal), (START, "start", start)):
            self._mark(mark, name, cell)
        parts = ndimage.label(self.grid != WALL)[0]
        inside = np.isin(parts, parts[self.grid == GOAL])
        self.cells = np.argwhere(inside)[:, ::-1]
        """(states, 2): each state's column and row."""
        self._states = np.where(inside, inside.cumsum().reshape(inside.shape) - 1, -1)
        (row, column), *others = np.argwhere(self.grid == START)
        if others:
            raise InputError(f"the grid has a second start, at column {others[0][1]}, row {others[0][0]}")
        if not inside[row, column]:
            raise InputError(f"the start ({column}, {row}) is walled off from the goal")
        self.start, marks = int(self._states[row, column]), self.grid[inside]
        self.terminal, self.risky = marks == GOAL, marks == RISKY
        costs = checks.finite("risky_cost", risky_cost), checks.finite("step_cost", step_cost)
        self.cost: Array = np.where(self.terminal, 0, np.where(self.risky, *costs))

    @classmethod
    def read(cls, path: str | os.PathLike[str], **options: Any) -> "GridWorld":
        """From a file with a text layout, or a Moving AI `.map`."""
        return cls(read_grid(Path(path).expanduser()), **options)

    def transitions(self, certainty: float = 1.0) -> list[Matrix]:
        """A move succeeds with this probability, and otherwise goes down. Into a wall or the border, it stays put."""
        chance, size = checked_certainty(certainty), len(self.cells)
        padded, here = np.pad(self._states, 1, constant_values=-1), np.arange(size)
        neighbours = [padded[tuple((self.cells + move + 1).T[::-1])] for move in MOVES]
        ends = [np.where(neighbour < 0, here, neighbour) for neighbour in neighbours]
        return [
            tidy(
                sparse.csr_array(
                    (np.tile([chance, 1 - chance], size), np.ravel([end, ends[1]], "F"), 2 * np.arange(size + 1)),
                    (size, size),
                )
            )
            for end in ends
        ]

    def image(self, by_state: ArrayLike) -> Array:
        """A number for each state as (rows, columns), with NaN at the other cells."""
        return np.where(self._states < 0, np.nan, vector("the values", by_state, len(self.cells))[self._states])

    def __str__(self) -> str:
        return "".join(f"{row}\n" for row in self.grid.view(f"U{self.grid.shape[1]}").ravel())

    def _mark(self, mark: str, name: str, cell: Cell | None) -> None:
        if cell is None:
            if not (self.grid == mark).any():
                raise InputError(f"the grid has no {name}; mark one with {mark}, or give it as [column, row]")
            return
        if np.shape(cell) != (2,):
            raise InputError(f"the {name} must be [column, row], not {cell!r}")
        column, row = (checks.whole(f"each coordinate of the {name}", number, least=0) for number in cell)
        height, width = self.grid.shape
        if row >= height or column >= width:
            raise InputError(f"the {name} ({column}, {row}) is outside the grid of {width} columns and {height} rows")
        if self.grid[row, column] in (WALL, START, GOAL):
            what = {WALL: "inside a wall", START: "the start", GOAL: "a goal"}[self.grid[row, column]]
            raise InputError(f"the {name} ({column}, {row}) is {what}; cells are (column, row), counted from 0")
        self.grid[row, column] = mark


def checked_certainty(certainty: object) -> float:
    if not 0 <= (chance := checks.finite("a certainty", certainty)) <= 1:
        raise InputError(f"a certainty is a probability, from 0 to 1, not {chance:g}")
    return chance
