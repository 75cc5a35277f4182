"""A whole table as arrivals: checked, in order, and perhaps in groups."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import UserError, counted
from onlineco.tables.cells import Cells, find_total, newest_first
from onlineco.tables.dates import DAY, Clock
from onlineco.tables.formats import open_file, open_frame
from onlineco.tables.headings import place_of
from onlineco.tables.numbers import NO, YES, BadCell, as_label
from onlineco.tables.reading import CANCELLED, END, FEE, LATER, LENGTH, Novelty, Reading, Rows, calendar_group
from onlineco.tables.source import IN_MEMORY, DataSource
from onlineco.tables.table import Column, Found, Table

_MOST_LABELS = 200  # of a column
_USUAL, _MOST_COUNTED = 24, 50_000  # rows of labels that are kept, and that are counted
_CANCELLED = re.compile(r"cancel|no[\s_-]?show|storn|ann?ul|\bcxl", re.IGNORECASE)
_STATUS = re.compile(r"stat(us|e|ut|o)|estado|outcome", re.IGNORECASE)
_TERMS = re.compile(r"polic|deadline|previous|prior|free|able|until", re.IGNORECASE)  # not what happened
_ADVICE = f"give the time of each cancellation in a column, and name it with data.columns.{CANCELLED}"


_LATER = (
    Column(CANCELLED, CANCELLED, is_time=True, is_optional=True, may_be_empty=True),
    Column(FEE, FEE, non_negative=True, is_optional=True, may_be_empty=True),
)


def read_arrivals(how: DataSource, task: Task, frame: Any = None, needs_times: bool = False) -> Rows:
    """The file or, in its place, a data frame."""
    if frame is None and how.file == IN_MEMORY:
        raise UserError("this policy was trained on a data frame, which is not stored; name the data to use")
    name, inputs = str(how.file), task.inputs
    grid = (
        open_file(Path(name).expanduser(), how.encoding, how.sheet)
        if frame is None
        else open_frame(frame, name)
    )
    table = how.table(grid.header, name, task, *(_LATER if inputs.calendar else ()))
    source, notes, trained = table.source, list[str](), how.trained
    headings = None if how.order in ("auto", "file") else how.order, how.group
    order, group = (x and place_of(table.header, source, x, is_needed=True) for x in headings)
    keys = [key[0] for key in (order, group) if key and key[0] is not None]
    suspects = telltales(table) if inputs.calendar else []
    cells = Cells(
        table, grid.block(table.header, [*(x.place for x in table.found.values()), *keys, *suspects])
    )
    needed = [*(x.place for x in table.found.values() if not x.column.may_be_empty), *keys]
    skipped = cells.skip_missing(needed) if how.skip_missing else 0
    if not len(cells.rows):
        raise UserError(f"{source} has no {'complete rows' if skipped else 'rows'} under its header")
    if skipped:
        notes.append(f"{source}: skipped {counted(skipped, 'row')} with a missing cell.")
    if inputs.calendar:
        notes += settle(cells, suspects)

    values, reading = read_inputs(cells, task, trained, how.zone)
    for name in (name for name, is_so in reading.percent.items() if is_so):
        notes.append(f"{source}: {name} is in percent, and 12% counts as 12. In a workbook it would be 0.12.")
    notes += Novelty(trained).warnings((name, x) for name, own in reading.labels.items() for x in own)
    dated, sequence = _date_columns(cells, keys), np.arange(len(values))
    if how.order != "file" and (place := newest_first({x: cells.sample(x) for x in dated})) is not None:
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


def read_inputs(cells: Cells, task: Task, trained: Reading, zone: str | None) -> tuple[np.ndarray, Reading]:
    """[rows, inputs], with NaN for an optional one that is absent, and how they were read.

    In a table with cancellations, the `LATER` columns follow, with NaN for their empty cells.
    """
    table, found, inputs = cells.table, cells.table.found, task.inputs
    filled = {
        name: cells.filled(x.place) if x.column.may_be_empty else cells
        for name, x in found.items()
        if not x.column.is_label
    }
    parsed = [(own, found[name]) for name, own in filled.items() if len(own.rows)]
    times = [(own, x) for own, x in parsed if x.column.is_time]
    are_dates = _are_dates(times, trained)
    _learn_spelling(table, parsed, are_dates, trained)
    zone = zone or trained.zone or next(filter(None, (own.zone(x.place) for own, x in times)), None)
    clock, durations = trained.clock(inputs, zone), None
    columns = {name: _labels(cells, found[name], task) for name in task.labels.names}
    for own, (column, place, sign) in parsed:
        if column.is_length and own.holds_durations(place):
            durations = own.durations(place, column) / inputs.time_unit
            continue
        is_date = column.is_time and are_dates
        numbers = (
            own.seconds(place, column, clock) / inputs.time_unit
            if is_date
            else sign * own.numbers(place, column)
        )
        if own is not cells:
            columns[column.name] = np.full(len(cells.rows), np.nan)
            columns[column.name][~cells.is_missing(place)] = numbers
        else:
            columns[column.name] = numbers
    amounts = {name: x for name, x in columns.items() if found[name].column.is_amount and name not in LATER}
    _refuse_totals(cells, amounts)
    if FEE in columns and inputs.calendar and table.numbers.units.get(FEE) == "%":
        raise UserError(f"{table.source}: {found[FEE].column.heading} is in percent, but must be an amount")

    names = [*inputs.names, *(LATER if inputs.calendar and CANCELLED in found else ())]
    values = [columns.get(name, np.full(len(cells.rows), np.nan)) for name in names]
    if inputs.calendar and LENGTH not in columns:
        start = inputs.calendar.start_of(values)
        end = columns[END] if durations is None else start + durations
        for k in np.flatnonzero(end < start)[:1]:
            raise table.fault(cells.rows[k], f"{found[END].column.heading} lies before the start")
        values[inputs.names.index(LENGTH)] = inputs.calendar.length_between(start, end)
    reading = Reading(
        inputs=[name for name in inputs.optional_inputs if name in found],
        times=("dates" if are_dates else "numbers") if times else None,
        offsets=clock.has_offsets,
        zone=zone,
        decimal=table.numbers.decimal,
        percent={name: table.numbers.units.get(name) == "%" for name in amounts},
        **_labels_seen({name: cells.labels(found[name].place) for name in task.labels.names}),
    )
    return np.stack(values).T, reading


def _labels(cells: Cells, found: Found, task: Task) -> np.ndarray:
    codes, labels = cells.labels(found.place)
    numbers = []
    for code, label in enumerate(labels):
        try:
            numbers.append(task.labels.number(found.column.name, label.strip(), as_label(label)))
        except UserError as error:
            raise cells.table.fault(cells.rows[np.argmax(codes == code)], error) from None
    return np.array(numbers)[codes]


def _labels_seen(columns: dict[str, tuple[np.ndarray, list[str]]]) -> dict[str, Any]:
    """`Reading`'s fields, from each column's codes and labels."""
    labels = {name: list(map(as_label, own)) for name, (_, own) in columns.items()}
    rows = Counter(
        zip(*(codes[:: 1 + len(codes) // _MOST_COUNTED].tolist() for codes, _ in columns.values()))
    )
    usual = [
        {name: labels[name][code] for name, code in zip(labels, row)} for row, _ in rows.most_common(_USUAL)
    ]
    return {"labels": {name: x for name, x in labels.items() if len(x) <= _MOST_LABELS}, "usual": usual}


def _are_dates(times: list[tuple[Cells, Found]], trained: Reading) -> bool:
    """Rather than numbers, in the columns of times."""
    if not times:
        return False
    cells, first = times[0]
    kinds = {own.holds_dates(x.place, compact=trained.times != "numbers") for own, x in times}
    if len(kinds) > 1:
        headings = " and ".join(x.column.heading for _, x in times)
        both = "both" if len(times) == 2 else "all"
        raise UserError(f"{cells.table.source}: {headings} must {both} be dates, or {both} numbers")
    try:
        trained.check_times(any(kinds))
    except BadCell as fault:
        raise cells.table.fault(cells.rows[0], f"{first.column.heading} {fault}") from None
    return any(kinds)


def _learn_spelling(
    table: Table, parsed: list[tuple[Cells, Found]], are_dates: bool, trained: Reading
) -> None:
    """A whole table may spell in its own way. What it leaves open goes as in training."""
    for cells, (column, place, _) in parsed:
        cells.learn(place, column.is_time and are_dates)
    table.dates.orders = tuple(x for x in table.dates.orders if x in trained.dates) or table.dates.orders
    if table.header.delimiter and not table.numbers.decimal:
        table.numbers.settle(trained.decimal)


def _refuse_totals(cells: Cells, amounts: dict[str, np.ndarray]) -> None:
    if amounts and (total := find_total(np.stack(list(amounts.values())).T, cells.may_be_totals())):
        row, index, what = total
        heading = cells.table.found[list(amounts)[index]].column.heading
        raise cells.table.fault(
            cells.rows[row],
            f"{heading} is the sum of the {what}, so this looks "
            "like a total rather than an arrival; remove the row, or move it if it is one",
        )


def telltales(table: Table) -> list[int]:
    """The places of the columns whose headings may speak of cancellations."""
    return [
        place
        for place, heading in enumerate(table.header.cells)
        if (_CANCELLED.search(heading) or _STATUS.search(heading)) and not _TERMS.search(heading)
    ]


def settle(cells: Cells, places: list[int]) -> list[str]:
    """Leaves out a column `cancelled` that holds no times, and the fees with it. Returns any warning."""
    table, found = cells.table, cells.table.found.get(CANCELLED)
    if found and (words := _words(cells, found.place)) and words <= {*YES, *NO}:
        if not found.column.is_optional:
            raise UserError(
                f"{table.source}: {found.column.heading} says whether a request was cancelled, but not when; "
                "it needs the time, or an empty cell"
            )
        del table.found[CANCELLED]
    if CANCELLED in table.found:
        return []
    if (fee := table.found.pop(FEE, None)) and not fee.column.is_optional:
        raise UserError(f"{table.source} has fees but no cancellations; {_ADVICE}")
    for place in places:
        heading, words = table.header.cells[place], _words(cells, place)
        if any(map(_CANCELLED.search, words)) or (_CANCELLED.search(heading) and words - set(NO)):
            return [
                f"Warning: {heading!r} suggests that {table.source} has cancellations, but they count as "
                f"stays that paid in full; {_ADVICE}."
            ]
    return []


def _words(cells: Cells, place: int) -> set[str]:
    return {as_label(label).casefold() for label in cells.labels(place)[1]} - {""}
