"""A whole table as arrivals: checked, in order, and perhaps in groups."""

import numpy as np

from onlineco.contract.parts import Inputs
from onlineco.core.errors import UserError, counted
from onlineco.data import cancellations, suspects
from onlineco.data.cells import Cells
from onlineco.data.clock import Clock
from onlineco.data.columns import read_inputs
from onlineco.data.dates import DAY
from onlineco.data.grid import Grid
from onlineco.data.headings import place_of
from onlineco.data.reading import Novelty
from onlineco.data.rows import Rows, calendar_group
from onlineco.data.source import DataSource
from onlineco.data.table import Column, Table


def read_arrivals(table: Table, grid: Grid, inputs: Inputs, how: DataSource, needs_times: bool) -> Rows:
    source, notes, trained = table.source, list[str](), how.trained
    headings = None if how.order in ("auto", "file") else how.order, how.group
    order, group = (x and place_of(table.header, source, x, is_needed=True) for x in headings)
    keys = [key[0] for key in (order, group) if key and key[0] is not None]
    telltales = cancellations.telltales(table) if inputs.calendar else []
    cells = Cells(
        table, grid.block(table.header, [*(x.place for x in table.found.values()), *keys, *telltales])
    )
    needed = [*(x.place for x in table.found.values() if not x.column.may_be_empty), *keys]
    skipped = cells.skip_missing(needed) if how.skip_missing else 0
    if not len(cells.rows):
        raise UserError(f"{source} has no {'complete rows' if skipped else 'rows'} under its header")
    if skipped:
        notes.append(f"{source}: skipped {counted(skipped, 'row')} with a missing cell.")
    if inputs.calendar:
        notes += cancellations.settle(cells, telltales)

    values, reading = read_inputs(cells, inputs, trained, how.zone)
    for name in (name for name, is_so in reading.percent.items() if is_so):
        notes.append(f"{source}: {name} is in percent, and 12% counts as 12. In a workbook it would be 0.12.")
    notes += Novelty(trained).warnings((name, x) for name, own in reading.labels.items() for x in own)
    dated, sequence = _date_columns(cells, keys), np.arange(len(values))
    if (
        how.order != "file"
        and (place := suspects.newest_first({x: cells.sample(x) for x in dated})) is not None
    ):
        sequence = sequence[::-1]
        notes.append(
            f"{source} is newest first by {table.header.cells[place]!r}, so it is read from its last row; "
            "data.order=file keeps it as it is."
        )
    if order:
        instants = _times(cells, keys[0], Clock(by_date=False))
        sequence = sequence[np.argsort(order[1] * instants[sequence], kind="stable")]

    local = Clock(by_date=True, zone=reading.zone)
    groups = _groups(cells, keys[-1], keys[-1] in dated, how.per, local) if group else None
    if groups is not None:  # each group's rows together, and the groups in the order of their first rows
        _, firsts, codes = np.unique(groups[sequence], return_index=True, return_inverse=True)
        sequence = sequence[np.argsort(firsts[codes], kind="stable")]
    times = None
    if needs_times:
        if len(clocks := [place for place in keys if place in dated][:1] or dated) != 1:
            raise UserError(
                f"data.holdout is a date, but {source} has {len(clocks) or 'no'} columns of dates; "
                "name the one to go by with data.order, or give a share"
            )
        times = _times(cells, clocks[0], local) * DAY
    reading = reading.model_copy(update={"dates": list(table.dates.orders)})
    return Rows(values, notes, cells.rows, groups, times, reading).taking(sequence)


def _date_columns(cells: Cells, keys: list[int]) -> list[int]:
    """Where the arrivals have times of their own, a column that is not in use has no say."""
    found = [x for x in cells.table.found.values() if not x.column.may_be_empty]
    times, amounts = ([x.place for x in found if x.column.is_time is wanted] for wanted in (True, False))
    places = sorted({*times, *keys}) if times else cells.columns
    return [place for place in places if place not in amounts and cells.looks_dated(place)]


def _times(cells: Cells, place: int, clock: Clock) -> np.ndarray:
    """Dates in days, or plain numbers."""
    heading = cells.table.header.cells[place]
    column, holds_dates = Column(heading, heading, is_time=True), cells.holds_dates(place, compact=True)
    cells.learn(place, holds_dates)
    return cells.seconds(place, column, clock) / DAY if holds_dates else cells.numbers(place, column)


def _groups(cells: Cells, place: int, holds_dates: bool, per: str | None, clock: Clock) -> np.ndarray:
    heading = cells.table.header.cells[place]
    if holds_dates:
        return calendar_group(_times(cells, place, clock) * DAY, per)
    if per:
        raise UserError(f"data.per is for dates, which {heading!r} does not hold")
    codes, labels = cells.labels(place)
    if "" in labels:
        row = cells.rows[np.argmax(codes == labels.index(""))]
        raise cells.table.fault(row, f"{heading} is empty; data.skip_missing=true skips such rows")
    return codes
