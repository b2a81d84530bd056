"""The rows below a text log's header, without the lines among them that are not rows."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, csv

from lmgtorch.errors import InputError
from lmgtorch.logs.cells import holds_text, is_cut_short, is_number, is_value
from lmgtorch.logs.columns import listed
from lmgtorch.logs.header import SPACES, Header, fits, split, width_of
from lmgtorch.logs.table import GARBLED, STATUS, Sheet
from lmgtorch.logs.units import is_known, unit_in, without_unit

_MOST_LINES_TO_UNITS, _CHARACTERS_COMPARED = 4, 10_000
_A_NUMBER = r"^[-+ ]*(\d[\d.,]|[02-9] *$)"  # 1 may be a unit
_A_WORD, _NOT_A_WORD = r"^ *[A-Za-z*]", r"(?i)^ *(nan|inf|n/?a|null|none|ovf) *$"
_RESTART = "\x1e"
_STARTS_WITH_A_NUMBER = re.compile(r"[\s\"]*[-+−]?[.,]?\d")


def read_rows(text: str, header: Header, source: str, decimal: str | None) -> Sheet:
    return _Rows(header, source, decimal).read(text)


class _Rows:
    def __init__(self, header: Header, source: str, decimal: str | None) -> None:
        self._decimal = decimal
        self._header, self._source, self._places = header, source, header.places
        self._separator = "\t" if header.separator == SPACES else header.separator
        self._units: dict[int, str] = {}
        self._skipped: dict[str, list[int]] = {STATUS: [], GARBLED: []}
        self._restarts: list[int] = []
        self._first_ragged = ""

    def read(self, text: str) -> Sheet:
        header, start = self._header, 0
        for _ in range(header.line):
            start = text.find("\n", start) + 1 or len(text)
        body = self._cleaned(text[start:])
        if self._is_cut(body):
            self._skipped[GARBLED].append(header.line + body.count("\n") + 1)
            body = body[: body.rindex("\n") + 1]
        columns, lines = self._all_numbers(body) or self._without_text_rows(*self._parsed(body))
        names = [[name] for name in header.names]
        if (ragged := self._skipped[GARBLED]) and len(ragged) >= len(lines):
            raise InputError(
                f"{self._source}, {self._first_ragged or f'line {min(ragged)}: the row has no numbers'}, "
                f"but the header has {width_of(header.names)}: {listed(names)}. "
                f"Of {len(ragged) + len(lines):,} rows, {len(ragged):,} do not fit it"
            )
        # A time column shows where a row was lost. Without one, a garbled line is the only sign.
        restarts = np.searchsorted(lines, self._restarts + ragged * (not self._places.clocks))
        skipped = Counter({reason: len(each) for reason, each in self._skipped.items()})
        return Sheet(self._source, names, self._places, columns, self._units, lines, restarts, skipped)

    def _cleaned(self, body: str) -> str:
        """With as many lines, but with comments blanked, repeats of the header marked, and plain separators."""
        header = self._header
        # The header repeats in files that were joined. Single characters are the quickest to look for.
        if header.text and max(header.text) in body and header.text in body:
            body = re.sub(rf"(?m)^{re.escape(header.text)}$", _RESTART, body)
        if "#" in body or "%" in body or "/" in body:
            body = re.sub(r"\n[ \t]*(?:#|%|//).*", self._uncommented, "\n" + body)[1:]
        if header.separator == SPACES:
            lines = compute.ascii_trim(
                compute.split_pattern(pa.array([body], pa.large_string()), "\n").flatten(), " \t"
            )
            body = "\n".join(compute.replace_substring_regex(lines, "[ \t]+", "\t").to_pylist())
        return re.sub(rf'{re.escape(self._separator)} +"', f'{self._separator}"', body) if '"' in body else body

    def _uncommented(self, found: re.Match[str]) -> str:
        cells = split(found[0][1:], self._header.separator)
        if holds_text(cells) and len(cells) == self._header.width > 1 and self._header.separator != SPACES:
            return found[0] if self._has_names(cells) else "\n"  # which may be a second header
        if len(cells) != self._header.width or not any(
            is_number(cells[place]) for place in self._places.signals.values()
        ):
            return "\n"
        is_commented_out = cells[0].lstrip(" #%/") != cells[0].lstrip("#%/")  # "# 1,2" is, and "#2,1" is a row
        return "\n" + self._header.separator.join(["nan"] * len(cells)) if is_commented_out else found[0]

    def _all_numbers(self, body: str) -> tuple[dict[int, Any], NDArray[np.int64]] | None:
        """The quick way, if every line is a row and every wanted cell a plain number."""
        places, names = self._places, [*map(str, range(self._header.width))]
        if self._decimal == "," or '"' in body or self._header.width != len(self._header.names):
            return None
        types = {names[place]: pa.string() if place == places.label else pa.float64() for place in places.all}
        try:
            table = csv.read_csv(
                pa.py_buffer(body.encode(errors="replace")),
                csv.ReadOptions(column_names=names),
                csv.ParseOptions(delimiter=self._separator, ignore_empty_lines=False),
                csv.ConvertOptions(include_columns=[*types], column_types=types, null_values=[]),
            )
        except pa.ArrowInvalid:
            return None
        columns = {place: table[str(place)].to_numpy() for place in places.all}
        return columns, np.arange(self._header.line + 1, self._header.line + 1 + len(table))

    def _parsed(self, body: str) -> tuple[dict[int, Any], NDArray[np.int64]]:
        """The cells of each line that fits the header, and the numbers of those lines."""
        others: dict[int, str] = {}

        def set_aside(row: Any) -> str:
            others[row.number - 1] = row.text
            return "skip"

        width, has_quotes = self._header.width, '"' in body
        table = csv.read_csv(
            pa.py_buffer(body.encode(errors="replace") or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=2**24, column_names=[*map(str, range(width))]),
            csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(map(str, range(width)), pa.string())),
        )
        lines = np.arange(len(table) + len(others)) + self._header.line + 1
        records = np.delete(np.arange(len(lines)), [*others]) if others else slice(None)
        if has_quotes:
            lines += self._further_lines(table, records, others, lines)
        columns = {
            place: table[str(place)] if place < width else pa.repeat("", len(table))
            for place in {*range(width), *self._places.all}
        }
        mended = {
            int(lines[record]): cells
            for record, text in others.items()
            if (cells := self._mended(int(lines[record]), text))
        }
        lines = lines[records]
        if not mended:
            return columns, lines
        order = np.argsort(lines := np.append(lines, [*mended]), kind="stable")
        added = {
            place: pa.array([own[place] if place < len(own) else "" for own in mended.values()]) for place in columns
        }
        joined = {
            place: pa.chunked_array([*pa.chunked_array(cells).chunks, added[place]]) for place, cells in columns.items()
        }
        return {place: cells.take(order) for place, cells in joined.items()}, lines[order]

    def _further_lines(self, table: Any, records: Any, others: dict[int, str], lines: NDArray[np.int64]) -> Any:
        """Before each record, those that quoted cells took up. A quote that was left open must not swallow rows."""
        counts = np.zeros(len(lines), dtype=np.int64)
        counts[records] = sum(np.asarray(compute.count_substring(cells, "\n")) for cells in table.columns)
        counts[[*others]] = [text.count("\n") for text in others.values()]
        before, rows = counts.cumsum() - counts, np.arange(len(lines))[records]
        for record in np.flatnonzero(counts).tolist():
            row = int(np.searchsorted(rows, record))
            text = others.get(record) or self._separator.join(cells[row].as_py() for cells in table.columns)
            following = (line.split(self._separator) for line in text.split("\n")[1:])
            if any(sum(map(is_value, cells)) >= max(len(self._places.numeric), 2) for cells in [*following][:-1]):
                raise InputError(
                    f"{self._source}, line {lines[record] + before[record]}: a quote is opened here and not closed"
                )
        return before

    def _mended(self, line: int, text: str) -> list[str] | None:
        """The cells of a line that is a row although most rows have another number of them."""
        cells = split(text.replace("\n", " "), self._separator)
        if text == _RESTART:
            self._restarts.append(line)
        elif fits(cells, self._header) and len(cells) > max(self._places.numeric):
            return cells
        elif width_of(cells) and not self._is_header(line, cells):
            numbers = sum(map(is_value, cells))
            is_ragged = (bool(_STARTS_WITH_A_NUMBER.match(text)) and numbers > 0) or 2 * numbers > len(cells)
            self._skipped[GARBLED if is_ragged else STATUS].append(line)
            if is_ragged and not self._first_ragged:
                self._first_ragged = f"line {line}: the row has {len(cells)} cells"
        return None

    def _without_text_rows(
        self, columns: dict[int, Any], lines: NDArray[np.int64]
    ) -> tuple[dict[int, Any], NDArray[np.int64]]:
        """Rows of units, status lines that happen to have enough cells, and empty rows."""
        suspects = np.arange(len(lines))
        for place in self._places.numeric:  # a sparse table has many empty cells, but a number in nearly every row
            suspects = suspects[~_found(columns[place].take(suspects), _A_NUMBER)]
        # A word where the others begin with a number, as in a footer or in the header of a LabVIEW segment.
        is_titled = _found(columns[0], _A_WORD) & ~_found(columns[0], _NOT_A_WORD)
        is_titled &= 2 * is_titled.sum() < len(lines) and (
            0 in self._places.numeric or not any(columns[0][:1].to_pylist())
        )
        suspects = np.union1d(suspects, np.flatnonzero(is_titled))
        rows = zip(*(columns[place].take(suspects).to_pylist() for place in sorted(columns)), strict=True)
        dropped = [
            row
            for row, cells in zip(suspects.tolist(), rows, strict=True)
            if self._is_no_row(int(lines[row]), [*map(str.strip, cells)], is_titled[row])
        ]
        kept = np.delete(np.arange(len(lines)), dropped)
        return {place: columns[place].take(kept) for place in self._places.all}, lines[kept]

    def _is_no_row(self, line: int, cells: list[str], is_titled: bool) -> bool:
        own = [cells[place] for place in self._places.numeric]
        if not any(cells):
            return True
        headings = max([self._header.line, *(each for each in self._restarts if each < line)])
        if line - headings <= _MOST_LINES_TO_UNITS and self._is_units(units := [cell.strip("()[]") for cell in cells]):
            found = {place: units[place] for place in self._places.all}
            if headings != self._header.line and found != self._units:
                raise InputError(
                    f"{self._source}, line {line}: the units change here; give each part a file of its own"
                )
            self._units = found
        elif not (is_titled or holds_text(own)):
            return False
        elif not self._is_header(line, cells):
            self._skipped[
                GARBLED
                if is_value(cells[0]) or (not holds_text(own) and 0 in self._places.signals.values())
                else STATUS
            ].append(line)
        return True

    def _is_units(self, cells: list[str]) -> bool:
        """A row of descriptions or a status line has a word in the time's place that is no unit."""
        own, of_time = (
            [cells[place] for place in places] for places in (self._places.numeric, self._places.clocks.values())
        )
        if not holds_text(cell for cell in own if cell != "1") or (is_value(cells[0]) and cells[0] != "1"):
            return False
        return any(map(is_known, own)) or not (any(of_time) or any(map(is_known, self._units.values())))

    def _has_names(self, cells: list[str]) -> bool:
        return {_plain(self._header.names[place]) for place in self._places.numeric} <= {*map(_plain, cells)}

    def _is_header(self, line: int, cells: list[str]) -> bool:
        """One that repeats the first, but not to the letter, starts a new recording. One that differs is refused."""
        names = {place: self._header.names[place] for place in self._places.numeric}
        plain = [*map(_plain, cells)]
        if not self._has_names(cells):
            return False
        if any(
            plain[place : place + 1] != [_plain(name)] or unit_in(cells[place]) != unit_in(name)
            for place, name in names.items()
        ):
            raise InputError(
                f"{self._source}, line {line}: this header differs from the one on line {self._header.line}: "
                f"{listed([[cell] for cell in cells])}; give each part a file of its own"
            )
        self._restarts.append(line)
        return True

    def _is_cut(self, body: str) -> bool:
        """Whether the last line stops within a number: it has fewer decimals than those above it all have."""
        if body.endswith("\n") or self._header.width - 1 not in self._places.numeric:
            return False
        rows = (line.split(self._separator) for line in body[-_CHARACTERS_COMPARED:].split("\n"))
        cells = [row[-1].strip() if len(row) == self._header.width else "" for row in rows]
        return is_cut_short(cells[:-1], cells[-1])


def _plain(heading: str) -> str:
    return without_unit(heading).casefold().lstrip("#%/ ")


def _found(cells: Any, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(compute.match_substring_regex(cells, pattern)).astype(bool)
