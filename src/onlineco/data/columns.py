"""A whole table's columns as a problem's inputs."""

from collections import Counter
from typing import Any

import numpy as np

from onlineco.contract.parts import Inputs
from onlineco.core.errors import UserError
from onlineco.data import suspects
from onlineco.data.cells import Cells
from onlineco.data.labels import as_label
from onlineco.data.numbers import BadCell
from onlineco.data.reading import CANCELLED, END, FEE, LATER, LENGTH, Reading
from onlineco.data.table import Found, Table

_MOST_LABELS = 200  # of a column
_USUAL, _MOST_COUNTED = 24, 50_000  # rows of labels that are kept, and that are counted


def read_inputs(
    cells: Cells, inputs: Inputs, trained: Reading, zone: str | None
) -> tuple[np.ndarray, Reading]:
    """[rows, inputs], with NaN for an optional one that is absent, and how they were read.

    In a table with cancellations, the `LATER` columns follow, with NaN for their empty cells.
    """
    table, found = cells.table, cells.table.found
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
    columns = {name: _labels(cells, found[name], inputs) for name in inputs.label_inputs}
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
        **_labels_seen({name: cells.labels(found[name].place) for name in inputs.label_inputs}),
    )
    return np.stack(values).T, reading


def _labels(cells: Cells, found: Found, inputs: Inputs) -> np.ndarray:
    codes, labels = cells.labels(found.place)
    numbers = []
    for code, label in enumerate(labels):
        try:
            numbers.append(inputs.label_number(found.column.name, as_label(label)))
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
        headings, both = (
            " and ".join(x.column.heading for _, x in times),
            "both" if len(times) == 2 else "all",
        )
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
    if amounts and (total := suspects.find_total(np.stack(list(amounts.values())).T, cells.may_be_totals())):
        row, index, what = total
        heading = cells.table.found[list(amounts)[index]].column.heading
        raise cells.table.fault(
            cells.rows[row],
            f"{heading} is the sum of the {what}, so this looks "
            "like a total rather than an arrival; remove the row, or move it if it is one",
        )
