"""Write a portable controller as C99. Each kind of policy has a template of its own name, in `templates/`."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
import torch
from torch import Tensor

from lmgtorch.control import dead_band
from lmgtorch.control.tracking import LARGEST_READING
from lmgtorch.export.portable import PortableController
from lmgtorch.export.table import Table
from lmgtorch.networks import truncated_normal
from lmgtorch.space import Angle

HEADER, SOURCE = "controller.h", "controller.c"


def render(controller: PortableController) -> dict[str, str]:
    """Each file's name and text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lmgtorch.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(float=_float, floats=_floats, names=_names, described=_describe)
    environment.globals.update(normal=truncated_normal, dead_band=dead_band)
    system = controller.system
    low, high, _ = system.action.bounds(torch.zeros((), dtype=torch.float32))
    idle = system.nearest_action(torch.zeros(1, len(system.action)))[0]
    context = {"system": system, "controller": controller, "lowest": low, "highest": high, "idle": idle}
    context |= {"whole": controller.whole, "tracking": controller.tracking, "largest_reading": LARGEST_READING}
    context["valve"] = controller.history and controller.history.process.valve
    return {name: environment.get_template(f"{name}.jinja").render(context) for name in (HEADER, SOURCE)}


def _describe(table: Table) -> dict[str, Any]:
    space, counts = table.basis.space, table.basis.resolution
    cells = [count if isinstance(axis, Angle) else count - 1 for axis, count in zip(space.axes, counts, strict=True)]
    outputs = len(table.codes)
    codes = ", ".join(map(str, table.codes.T.flatten().long().tolist()))
    return {
        "axes": [
            {
                "low": axis.low,
                "cells_per_unit": cells[index] / (axis.high - axis.low),
                "cells": cells[index],
                "stride": outputs * math.prod(count + 1 for count in cells[index + 1 :]),
            }
            for index, axis in enumerate(space.axes)
        ],
        "outputs": outputs,
        "centre": table.centre.tolist(),
        "step": table.step.tolist(),
        "codes": textwrap.fill(codes, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False),
    }


def _float(value: float) -> str:
    """The shortest text that C reads as this float32."""
    if math.isinf(value):
        return "FLT_MAX" if value > 0 else "-FLT_MAX"
    return f"{np.float32(value)!s}f"


def _floats(values: Tensor | Iterable[float]) -> str:
    """An initialiser. A matrix is written row by row."""
    listed = values.flatten().tolist() if isinstance(values, Tensor) else values
    return (
        "{" + textwrap.fill(", ".join(map(_float, listed)), 116, subsequent_indent="    ", break_on_hyphens=False) + "}"
    )


def _names(names: Iterable[str]) -> str:
    """For a comment. Whatever could end it, or join its lines, is percent-encoded."""
    return ", ".join(quote(name, safe=" ()[]") for name in names)
