"""Read a grid: a text layout, or a Moving AI map. Either becomes an array of the layout's characters."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmgtorch.errors import FileError, InputError

Grid = NDArray[np.str_]

FREE, RISKY, WALL, START, GOAL = ".", "#", "@", "S", "G"
MOST_CELLS = 25_000_000
_LAYOUT = {mark: mark for mark in (FREE, RISKY, WALL, START, GOAL)}
# There G is ground and S is swamp, and both can be crossed. Water cannot be entered from land.
_MOVING_AI = {**dict.fromkeys(".GS", FREE), **dict.fromkeys("@OTW", WALL)}


def read_grid(path: Path) -> Grid:
    try:
        if path.stat().st_size > 2 * MOST_CELLS:
            raise InputError(f"{path} is too large: a grid may have {MOST_CELLS:,} cells")
        return parse_grid(path.read_text("utf-8-sig"), str(path))
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FileError(f"{path} is not saved as UTF-8 text: {error}") from error


def parse_grid(text: str, source: str) -> Grid:
    """Blank lines and the spaces around a row do not count."""
    lines = [(number, row) for number, line in enumerate(text.splitlines(), start=1) if (row := line.strip())]
    legend, size = _LAYOUT, None
    if lines and lines[0][1].lower().startswith("type"):
        legend, size, lines = _MOVING_AI, _declared_size(lines[:4], source), lines[4:]
    if not lines:
        raise InputError(f"{source} is empty: it has no rows")
    height, width = size or (len(lines), len(lines[0][1]))
    if height * width > MOST_CELLS:
        raise InputError(f"{source} is too large: a grid may have {MOST_CELLS:,} cells")
    for number, row in lines:
        if unknown := set(row) - legend.keys():
            column = min(map(row.index, unknown))
            raise InputError(
                f"{source}, line {number}: {row[column]!r} in column {column} is none of {' '.join(legend)}"
            )
        if len(row) != width:
            raise InputError(f"{source}, line {number}: the row has {len(row)} cells, but the grid is {width} wide")
    if len(lines) != height:
        raise InputError(f"{source}, line {lines[-1][0]}: there are {len(lines)} rows, but the height is {height}")
    table = str.maketrans(legend)
    return np.array([row.translate(table) for _, row in lines]).view("U1").reshape(height, width)


def _declared_size(header: list[tuple[int, str]], source: str) -> tuple[int, int]:
    fields = {words[0]: words[-1] for _, line in header if (words := line.lower().split())}
    if fields.keys() != {"type", "height", "width", "map"} or not (fields["height"] + fields["width"]).isdecimal():
        raise InputError(f"{source}, line {header[0][0]}: a map starts with the lines type, height N, width N and map")
    return int(fields["height"]), int(fields["width"])
