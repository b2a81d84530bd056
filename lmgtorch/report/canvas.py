"""What every picture is drawn with. There is no pyplot here, so no display is needed and no global state is kept."""

import io
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from lmgtorch.space import Space


class Picture(NamedTuple):
    tag: str
    """Its name in TensorBoard."""
    caption: str
    png: bytes


def panels(count: int, *, width: float, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    rows = -(-count // 4)
    columns = -(-count // rows)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    made = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in made:
        axes.grid(alpha=0.25)
    return figure, made


def picture(tag: str, caption: str, figure: Figure) -> Picture:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return Picture(tag, caption, buffer.getvalue())


def text(name: str) -> str:
    """A user's name, kept from being read as a formula."""
    return name.replace("$", r"\$")


def drawable_path(space: Space, states: Tensor) -> np.ndarray:
    """A start at ±π goes on the side that the episode leaves from, and an angle that wraps leaves a gap."""
    periodic = space.bounds(states).periodic
    on_seam = (periodic & (states.abs() > np.pi - 1e-9)).cumprod(0).bool()
    first_off = states.gather(0, on_seam.sum(0, keepdim=True).clamp(max=len(states) - 1))
    path = torch.where(on_seam, np.pi * first_off.sign(), states)
    path[:-1][periodic & (path.diff(dim=0).abs() > np.pi)] = np.nan
    return path.numpy()
