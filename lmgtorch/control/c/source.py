"""Write a controller as C99. Each kind of policy has a template of its own name, in `templates/`."""

import math
import re
import textwrap
from collections.abc import Iterable
from functools import partial
from importlib import resources
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np
import torch
from torch import Tensor

from lmgtorch.control import dead_band
from lmgtorch.control.c.portable import Portable
from lmgtorch.control.c.table import Table
from lmgtorch.control.tracking import LARGEST_READING
from lmgtorch.errors import InputError
from lmgtorch.networks import truncated_normal
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.space import Angle

PREFIX = "lmg"
# Bytes on a Cortex-M4, with a margin. The tests hold them against a cross-compiler.
_CODE, _CODE_OF_TRACKING, _CODE_OF_A_NETWORK, _MATH_LIBRARY = 2000, 2000, 800, 6000
_FRAMES, _FRAMES_OF_MATH_LIBRARY = 400, 700


class Source(NamedTuple):
    files: dict[str, str]
    """Each one's text, by its name."""
    constants: int
    flash: int
    ram: int


def file_names(prefix: object) -> tuple[str, str]:
    """The header's and the source's."""
    if not (isinstance(prefix, str) and re.fullmatch("[a-z][a-z0-9_]{0,19}", prefix)):
        raise InputError(
            "the prefix of the C names must be a small letter and then at most 19 small letters, digits or "
            f"underscores, not {prefix!r}"
        )
    stem = "controller" if prefix == PREFIX else f"{prefix}_controller"
    return f"{stem}.h", f"{stem}.c"


class Templates:
    """They say `lmg_` and `LMG_` for the prefix. This counts the bytes of the constants that it writes."""

    def __init__(self, prefix: str, dtype: torch.dtype = torch.float32) -> None:
        def load(name: str) -> str:
            text = (resources.files(__package__) / "templates" / name).read_text("ascii")
            return text.replace("lmg_", f"{prefix}_").replace("LMG_", f"{prefix.upper()}_")

        self._header, self._source = file_names(prefix)
        self.constants, self._float = 0, partial(_literal, dtype=dtype)
        self._environment = jinja2.Environment(
            loader=jinja2.FunctionLoader(load),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self._environment.filters.update(
            float=self._float, floats=self._floats, codes=self._codes, names=_names, described=_describe
        )
        self._environment.globals.update(
            normal=truncated_normal, dead_band=dead_band, header=self._header, source=self._source, turn=math.tau
        )

    def text(self, name: str, **context: object) -> str:
        return self._environment.get_template(f"{name}.jinja").render(context)

    def files(self, stem: str, **context: object) -> dict[str, str]:
        return {self._header: self.text(f"{stem}.h", **context), self._source: self.text(f"{stem}.c", **context)}

    def _floats(self, values: Tensor | Iterable[float]) -> str:
        """An initialiser. A matrix is written row by row."""
        listed = values.flatten().tolist() if isinstance(values, Tensor) else list(values)
        self.constants += 4 * len(listed)
        text = ", ".join(map(self._float, listed))
        return "{" + textwrap.fill(text, 116, subsequent_indent="    ", break_on_hyphens=False) + "}"

    def _codes(self, values: Tensor) -> str:
        """Lines of 16-bit integers."""
        listed = list(map(str, values.flatten().long().tolist()))
        self.constants += 2 * len(listed)
        return ",\n".join("    " + ", ".join(listed[first : first + 14]) for first in range(0, len(listed), 14))


def render(portable: Portable, prefix: str = PREFIX, dtype: torch.dtype = torch.float32) -> Source:
    """`dtype` is that of the constants."""
    system, tracking, templates = portable.system, portable.tracking, Templates(prefix, dtype)
    low, high, _ = system.action.bounds(torch.zeros((), dtype=dtype))
    files = templates.files(
        "controller",
        system=system,
        controller=portable,
        lowest=low,
        highest=high,
        idle=system.nearest_action(torch.zeros(1, len(system.action)))[0],
        whole=portable.whole,
        tracking=tracking,
        largest_reading=LARGEST_READING,
        valve=portable.history and portable.history.process.valve,
    )
    networks = [each.network for each in (portable.network, portable.rates) if hasattr(each, "network")]  # type: ignore[union-attr]
    code = _CODE + _CODE_OF_TRACKING * bool(tracking) + _CODE_OF_A_NETWORK * len(networks)
    code += _MATH_LIBRARY * bool(networks) + 24 * len(portable.whole.state)
    return Source(files, templates.constants, templates.constants + code, _ram(portable, networks))


def _ram(portable: Portable, networks: list[Perceptron]) -> int:
    """The struct and the stack. Apart from a network's layers, each holds some arrays as long as the state."""
    system, tracking = portable.system, portable.tracking
    length = len(portable.whole.state if tracking is None else tracking.correction) + len(system.inputs)
    arrays = 6 if tracking is None else 16
    layers = sum(sum(each.sizes) + 2 * length for each in networks)
    return 4 * (arrays * length + layers) + _FRAMES + _FRAMES_OF_MATH_LIBRARY * bool(networks)


def _describe(table: Table) -> dict[str, Any]:
    space, counts = table.basis.space, table.basis.resolution
    cells = [count if isinstance(axis, Angle) else count - 1 for axis, count in zip(space.axes, counts, strict=True)]
    outputs = len(table.codes)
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
        "codes": table.codes.T,
    }


def _literal(value: float, dtype: torch.dtype) -> str:
    """The shortest text that C reads as this number."""
    if math.isinf(value):
        return "FLT_MAX" if value > 0 else "-FLT_MAX"
    return f"{np.float32(value)!s}f" if dtype == torch.float32 else repr(float(value))


def _names(names: Iterable[str]) -> str:
    """For a comment. Whatever could end it, or join its lines, is percent-encoded."""
    return ", ".join(quote(name, safe=" ()[]") for name in names)
