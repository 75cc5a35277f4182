"""All the cells of a table at once. Typed columns are taken as they are, and text is parsed."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from onlineco.tables import arrays, dates, grid
from onlineco.tables.dates import Clock, DateReader
from onlineco.tables.numbers import MAX_MAGNITUDE, MISSING, BadCell, NumberReader
from onlineco.tables.table import Column, Table

_SAMPLED = 500  # rows at the top, and as many again from all over
TOTAL = r"(?i)\b((sub|grand|sous)?totale?s?|sum|(zwischen|gesamt)?summe|gesamt|totaal|somme|suma)\b"
_FEWEST_SUMMED = 5  # in a shorter table, a row can be the sum of the others by chance


class Cells:
    """`columns` are by their place, and `rows` has the numbers that a spreadsheet would show."""

    def __init__(self, table: Table, block: grid.Block) -> None:
        self.table, self.rows = table, block.rows
        self.columns = {place: arrays.plain(block.columns.pop(place)) for place in sorted(block.columns)}
        is_blank = np.ones(len(self.rows), dtype=bool)
        for column in self.columns.values():
            is_blank &= arrays.is_empty(column)
        self.keep(~is_blank)
        grid.check_rows(table.source, len(self.rows))

    def keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            self.rows = self.rows[kept]
            self.columns = {place: column.filter(kept) for place, column in self.columns.items()}

    def skip_missing(self, places: Sequence[int]) -> int:
        """How many rows that removed."""
        missing = np.zeros(len(self.rows), dtype=bool)
        for place in places:
            missing |= self.is_missing(place)
        self.keep(~missing)
        return int(missing.sum())

    def is_missing(self, place: int) -> np.ndarray:
        column = self.columns[place]
        if self.is_text(place):
            return np.asarray(pc.is_in(pc.utf8_lower(column), pa.array(sorted(MISSING))))
        return arrays.is_empty(column)

    def filled(self, place: int) -> "Cells":
        """That column alone, without its missing cells."""
        found = copy.copy(self)
        found.columns = {place: self.columns[place]}
        found.keep(~self.is_missing(place))
        return found

    def is_text(self, place: int) -> bool:
        return bool(types.is_string(self.columns[place].type))

    def sample(self, place: int) -> list[str]:
        count = len(self.rows)
        chosen = np.union1d(np.arange(min(count, _SAMPLED)), np.linspace(0, count - 1, _SAMPLED).astype(int))
        return arrays.as_text(pa.concat_arrays([self.columns[place][k : k + 1] for k in chosen])).to_pylist()

    def looks_dated(self, place: int) -> bool:
        first = arrays.as_text(self.columns[place][:1]).to_pylist()
        return dates.are_dates(first) and dates.are_dates(self.sample(place))

    def holds_dates(self, place: int, compact: bool) -> bool:
        """For a column of times."""
        if self.is_text(place):
            return self.table.holds_dates(self.sample(place), compact)
        return types.is_timestamp(self.columns[place].type) or (compact and self.looks_dated(place))

    def holds_durations(self, place: int) -> bool:
        column = self.columns[place]
        return types.is_duration(column.type) or (self.is_text(place) and ":" in column[0].as_py())

    def zone(self, place: int) -> str | None:
        """That a typed column names, if that is a place's."""
        name = getattr(self.columns[place].type, "tz", None)
        return name if name and "/" in name and not name.startswith("Etc/") else None

    def labels(self, place: int) -> tuple[np.ndarray, list[str]]:
        return arrays.labels(self.columns[place])

    def learn(self, place: int, holds_dates: bool) -> None:
        """Any cell may settle how the whole table spells its numbers or its dates."""
        table, column = self.table, self.columns[place]
        if not self.is_text(place):
            return
        if holds_dates:
            if self._local_seconds(place) is None:
                table.dates.learn_order(self.labels(place)[1])
        elif not table.numbers.decimal:
            table.numbers.learn_mark(cell.as_py() for cell in column.filter(arrays.mentions(column, "[.,]")))

    def numbers(self, place: int, column: Column) -> np.ndarray:
        if not self.is_text(place):
            return self._typed_numbers(place, column)
        if (plain := self._plain_numbers(place, column)) is not None:
            return plain
        return self._each(self.columns[place], column._replace(is_length=False), False, float)

    def seconds(self, place: int, column: Column, clock: Clock) -> np.ndarray:
        """Of dates, since 1970."""
        if clock.takes_local_times_as_they_read and (found := self._local_seconds(place)) is not None:
            self._each(self.columns[place][:1], column, True, clock.seconds)  # the clock may want offsets
            return found
        return self._each(self.columns[place], column, True, clock.seconds)

    def durations(self, place: int, column: Column) -> np.ndarray:
        """In seconds."""

        def in_seconds(value: Any) -> float:
            if not isinstance(value, timedelta):
                raise BadCell(f"is {value:g}, but earlier rows are durations")
            return value.total_seconds()

        if self.is_text(place):
            return self._each(self.columns[place], column, False, in_seconds)
        return self._checked(self.columns[place].cast(pa.int64()), column, per_unit=1e6)

    def may_be_totals(self) -> dict[int, bool]:
        """Rows that say so (True), or that lack the label of the row above (False)."""
        found: dict[int, bool] = {}
        if 0 in self.columns:
            is_bare = arrays.is_empty(self.columns[0])
            found = dict.fromkeys((1 + np.flatnonzero(~is_bare[:-1] & is_bare[1:])).tolist(), False)
        for place in filter(self.is_text, self.columns):
            says_so = arrays.mentions(self.columns[place], TOTAL)
            found |= dict.fromkeys(np.flatnonzero(says_so).tolist(), True)
        return found

    def _each(self, cells: Any, column: Column, is_date: bool, convert: Any) -> Any:
        """Parses each distinct cell once, and converts the result to a number."""
        codes, distinct = arrays.labels(cells)
        found = []
        rows = self.rows[np.unique(codes, return_index=True)[1]].tolist()
        for row, cell in zip(rows, distinct):
            value = self.table.value(row, column, cell, is_date)
            try:
                found.append(convert(value))
            except BadCell as fault:
                raise self.table.fault(row, f"{column.heading} {fault}") from None
        return np.array(found)[codes]

    def _local_seconds(self, place: int) -> np.ndarray | None:
        """If all are ISO dates or typed times, without offsets."""
        cells, kind = self.columns[place], pa.timestamp("us")
        if (self.is_text(place) or cells.type == kind) and not cells.null_count:
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:1].cast(kind)  # a cast goes on to the end after a failure
                return np.asarray(cells.cast(kind).cast(pa.int64())) / 1e6
        return None

    def _typed_numbers(self, place: int, column: Column) -> np.ndarray:
        cells = self.columns[place]
        if types.is_temporal(cells.type):
            kind = "durations" if types.is_duration(cells.type) else "dates"
            raise self.table.fault(self.rows[0], f"{column.heading} holds {kind}, which are not numbers")
        if self.table.numbers.units.get(column.name) == "%":
            raise self.table.fault(
                self.rows[0], f"{column.heading} has no unit, but training's rows were in %"
            )
        return self._checked(cells, column)

    def _checked(self, cells: Any, column: Column, per_unit: float = 1.0) -> np.ndarray:
        values = np.asarray(cells.cast(pa.float64(), safe=False)) / per_unit
        is_empty = arrays.is_empty(cells)
        is_bad = is_empty | ~_are_usable(values, column)
        for k in np.flatnonzero(is_bad)[:1]:  # as text, it gets the usual message
            table = Table(
                self.table.header, self.table.source, [], NumberReader("point", True), self.table.dates
            )
            table.value(self.rows[k], column, "" if is_empty[k] else repr(float(values[k])), False)
        return values

    def _plain_numbers(self, place: int, column: Column) -> np.ndarray | None:
        """If no cell needs a closer look."""
        cells, reader = self.columns[place], self.table.numbers
        unsettled = "." if reader.commas_separate else ""
        mark = min(reader.marks) if len(reader.marks) == 1 else unsettled
        if arrays.mentions(cells, f"[^0-9eE+{mark}-]").any() or reader.units.get(column.name) == "%":
            return None
        with contextlib.suppress(pa.ArrowInvalid):
            pointed = pc.replace_substring(cells, ",", ".") if mark == "," else cells
            values = np.asarray(pointed.cast(pa.float64()))
            if _are_usable(values, column).all():
                return values
        return None


def _are_usable(values: np.ndarray, column: Column) -> np.ndarray:
    if column.is_flag:
        return (values == 0) | (values == 1)
    return ((0 if column.non_negative else -MAX_MAGNITUDE) <= values) & (values <= MAX_MAGNITUDE)


def find_total(values: np.ndarray, suspects: dict[int, bool]) -> tuple[int, int, str] | None:
    """The row and the column of a total, and what it sums."""
    marked = sorted(suspects)
    plain = values.copy() if marked else values[:0]
    plain[marked] = 0
    sums = np.vstack([0 * values[:1], plain.cumsum(axis=0)])
    found = []
    for before, row, after in zip([-1, *marked], marked, [*marked[1:], len(values)]):
        for start, stop, what in (
            (before + 1, row, "rows above"),
            (row + 1, after, "rows below"),
            (0, len(values), "other rows"),
        ):
            equal = np.isclose(sums[stop] - sums[start], values[row], 1e-3, 0) & (values[row] != 0)
            count = stop - start - (len(marked) if what == "other rows" else 0)
            if suspects[row]:
                is_total = equal.any() if count >= _FEWEST_SUMMED else equal.all() and count > 1
            else:
                is_total = equal.all() and count > 2 and what == "rows above"
            if is_total:
                found.append((row, int(equal.argmax()), what))
                break
    # A customer may be called Total too. Then only a few of those rows are sums, by chance.
    if found and 2 * len(found) >= sum(suspects.values()):
        return found[0]
    for row, what in ((len(values) - 1, "rows above"), (0, "rows below")):
        equal = np.isclose(values.sum(axis=0) - values[row], values[row], 1e-4, 0)
        if (equal := equal & (np.count_nonzero(values, axis=0) > _FEWEST_SUMMED)).any():
            return row, int(equal.argmax()), what
    return None


def newest_first(samples: Mapping[int, list[str]]) -> int | None:
    """A column whose dates only fall, if no column's only rise, whichever of day and month comes first."""
    falling, rising = [], []
    for place, cells in samples.items():
        (reader := DateReader()).learn_order(cells)
        for order in reader.orders:
            try:
                times = list(map(Clock(by_date=False).seconds, map(DateReader([order]).moment, cells)))
            except BadCell:
                continue
            if len(set(times)) > 2:
                if times == sorted(times, reverse=True):
                    falling.append(place)
                elif times == sorted(times):
                    rising.append(place)
    return falling[0] if falling and not rising else None
