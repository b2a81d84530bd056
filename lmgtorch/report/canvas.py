"""What every picture is drawn with. There is no pyplot here, so no display is needed and no global state is kept."""

import io
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Picture(NamedTuple):
    tag: str
    """Its name in TensorBoard."""
    caption: str
    content: bytes
    format: str = "png"


def panels(count: int, *, width: float, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    rows = -(-count // 4)
    columns = -(-count // rows)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    made = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in made:
        axes.grid(alpha=0.25)
    return figure, made


def picture(tag: str, caption: str, figure: Figure, dpi: int = 130) -> Picture:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return Picture(tag, caption, buffer.getvalue())


def text(name: str) -> str:
    """A user's name, kept from being read as a formula."""
    return name.replace("$", r"\$")
