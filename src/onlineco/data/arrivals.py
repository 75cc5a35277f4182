"""A whole table as arrivals: checked, in order, and perhaps in groups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlineco.core.errors import UserError, counted
from onlineco.data import dates, suspects
from onlineco.data.cells import Cells
from onlineco.data.headings import place_of
from onlineco.data.rows import Rows, calendar_group
from onlineco.data.table import Column, Table


class Arrangement(NamedTuple):
    """`order` and `group` are headings."""

    skip_missing: bool
    may_reverse: bool
    order: str | None
    group: str | None
    per: str | None
    needs_times: bool


def read_arrivals(table: Table, text: str, how: Arrangement) -> Rows:
    cells, source, notes = Cells(table, text), table.source, list[str]()
    order, group = (x and place_of(table.header, source, x, is_needed=True) for x in (how.order, how.group))
    wanted = {k: place for k, place in enumerate(table.places) if place is not None}
    keys = [key[0] for key in (order, group) if key and key[0] is not None]
    skipped = cells.skip_missing([*wanted.values(), *keys]) if how.skip_missing else 0
    if not len(cells.rows):
        raise UserError(f"{source} has no {'complete rows' if skipped else 'rows'} under its header")
    if skipped:
        notes.append(f"{source}: skipped {counted(skipped, 'row')} with a missing cell.")

    values, has_dates = _values(cells, wanted)
    dated = _date_columns(cells, [place for k, place in wanted.items() if not table.columns[k].time_unit])
    sequence = np.arange(len(values))
    if how.may_reverse and (place := suspects.newest_first({x: cells.sample(x) for x in dated})) is not None:
        sequence = sequence[::-1]
        notes.append(
            f"{source} is newest first by {table.header.cells[place]!r}, so it is read from its last row; "
            "data.order=file keeps it as it is."
        )
    if order:
        sequence = sequence[np.argsort(order[1] * _times(cells, keys[0])[sequence], kind="stable")]

    groups = _groups(cells, keys[-1], keys[-1] in dated, how.per) if group else None
    if groups is not None:  # each group's rows together, and the groups in the order of their first rows
        _, firsts, codes = np.unique(groups[sequence], return_index=True, return_inverse=True)
        sequence = sequence[np.argsort(firsts[codes], kind="stable")]
    times = None
    if how.needs_times:
        if len(clocks := [place for place in keys if place in dated][:1] or dated) != 1:
            raise UserError(
                f"data.holdout is a date, but {source} has {len(clocks) or 'no'} columns of dates; "
                "name the one to go by with data.order, or give a share"
            )
        times = _times(cells, clocks[0]) * dates.DAY
    return Rows(values, notes, cells.rows, groups, times, has_dates).taking(sequence)


def _values(cells: Cells, wanted: dict[int, int]) -> tuple[np.ndarray, bool]:
    """NaN stands for an optional column that is absent. Also whether the times are dates."""
    table, totals = cells.table, cells.may_be_totals()
    times = {
        k: table.holds_dates(table.columns[k], cells.sample(place))
        for k, place in wanted.items()
        if table.columns[k].time_unit
    }
    if len(set(times.values())) > 1:
        headings = " and ".join(table.columns[k].heading for k in times)
        raise UserError(f"{table.source}: {headings} must both be dates, or both numbers")
    for k, place in wanted.items():
        cells.learn(place, times.get(k, False))
    values = np.full((len(table.columns), len(cells.rows)), np.nan)
    for k, place in wanted.items():
        values[k] = cells.values(place, table.columns[k], times.get(k, False))

    amounts = [k for k in wanted if k not in times]
    if amounts and (total := suspects.find_total(values[amounts].T, totals)):
        raise table.fault(
            cells.rows[total[0]],
            f"{table.columns[amounts[total[1]]].heading} is the sum of the {total[2]}, so this looks like a "
            "total rather than an arrival; remove the row, or move it if it is one",
        )
    return values.T * table.signs, any(times.values())


def _date_columns(cells: Cells, amounts: Sequence[int]) -> list[int]:
    return [
        place
        for place, column in enumerate(cells.columns)
        if place not in amounts
        and dates.are_dates([column[0].as_py()])
        and dates.are_dates(cells.sample(place))
    ]


def _times(cells: Cells, place: int) -> np.ndarray:
    """Dates in days, or plain numbers."""
    column = Column(cells.table.header.cells[place], time_unit=dates.DAY)
    cells.learn(place, holds_dates := cells.table.holds_dates(column, cells.sample(place)))
    return cells.values(place, column, holds_dates)


def _groups(cells: Cells, place: int, holds_dates: bool, per: str | None) -> np.ndarray:
    heading = cells.table.header.cells[place]
    if holds_dates:
        return calendar_group(_times(cells, place) * dates.DAY, per)
    if per:
        raise UserError(f"data.per is for dates, which {heading!r} does not hold")
    codes, labels = cells.labels(place)
    if "" in labels:
        row = cells.rows[np.argmax(codes == labels.index(""))]
        raise cells.table.fault(row, f"{heading} is empty; data.skip_missing=true skips such rows")
    return codes
