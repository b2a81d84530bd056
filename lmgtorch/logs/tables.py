"""From a file's columns to signals in the task's units, with their times."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from lmgtorch.errors import InputError
from lmgtorch.logs.cells import Cells
from lmgtorch.logs.clock import counted_seconds
from lmgtorch.logs.layout import Column, Layout
from lmgtorch.logs.table import Array, Sheet, Table
from lmgtorch.logs.units import ANGLE, TIME, Quantity, scale_for, unit_in


def unit_of(sheet: Sheet, place: int) -> str:
    return sheet.units.get(place) or unit_in(sheet.names[place][0])


def tables_of(sheet: Sheet, layout: Layout) -> Iterator[Table]:
    """One for each time column."""
    cells, places = Cells(sheet, layout.decimal), sheet.places

    def scaled(values: Array, place: int, column: Column, quantity: Quantity | None) -> Array:
        scale = column.scale or 1.0
        if quantity is not None:
            scale = scale_for(
                quantity, sheet.names[place][0], unit_of(sheet, place), column.name, column.scale, sheet.source
            )
        return values if scale == 1 and not column.offset else values * scale + column.offset

    for clock in dict.fromkeys(map(places.clocks.get, places.signals)):
        own = {number: place for number, place in places.signals.items() if places.clocks.get(number) == clock}
        rows = _common_length(sheet, [*own.values(), *([] if clock is None else [clock])])
        signals = {
            number: scaled(
                cells.numbers(place),
                place,
                layout.signals[number],
                ANGLE if number in layout.system.measured.angles else None,
            )
            for number, place in own.items()
        }
        if clock is None:
            time = counted_seconds(sheet.source, _guessed_clocks(sheet, cells, rows), rows, layout.period)
        elif (time_or_none := cells.timestamps(clock)) is not None:
            time = time_or_none
        else:
            time = scaled(
                cells.numbers(clock), clock, layout.signals[next(iter(own))].time or layout.time or Column(""), TIME
            )
        yield Table(sheet.source, signals, time, _starts(sheet, rows, layout), sheet.where)


def _common_length(sheet: Sheet, places: list[int]) -> int:
    if len(lengths := {len(sheet.columns[place]) for place in places}) > 1 or 0 in lengths:
        listed = ", ".join(f"{sheet.names[place][0]} has {len(sheet.columns[place]):,}" for place in places)
        raise InputError(
            f"{sheet.source}: the columns must have the same length, and not be empty, but {listed}. A signal with "
            "a rate of its own names its time column, as in {column: u, time: t_u}"
        )
    return lengths.pop()


def _guessed_clocks(sheet: Sheet, cells: Cells, rows: int) -> dict[str, Array]:
    clocks: dict[str, Array] = {}
    for place in sheet.places.guesses:
        with suppress(InputError):
            values = cells.numbers(place) if (stamps := cells.timestamps(place)) is None else stamps
            clocks |= {sheet.names[place][0].strip(): values} if len(values) == rows else {}
    return clocks


def _starts(sheet: Sheet, rows: int, layout: Layout) -> NDArray[np.bool_]:
    starts, label = np.zeros(rows, dtype=np.bool_), sheet.places.label
    starts[0] = starts[sheet.restarts[sheet.restarts < rows]] = True
    if label is not None and (layout.episode or np.shape(sheet.columns[label]) == (rows,)):
        _common_length(sheet, [label, next(iter(sheet.places.signals.values()))])
        starts |= (labels := Cells.labels(sheet.columns[label])) != np.roll(labels, 1)
    return starts
