"""A whole table's columns as a problem's inputs."""

import numpy as np

from onlineco.contract.parts import Inputs
from onlineco.core.errors import UserError
from onlineco.data import suspects
from onlineco.data.cells import Cells
from onlineco.data.numbers import BadCell
from onlineco.data.reading import END, Reading


def read_inputs(
    cells: Cells, inputs: Inputs, trained: Reading, zone: str | None
) -> tuple[np.ndarray, Reading]:
    """[rows, inputs], with NaN for an optional one that is absent, and how they were read."""
    table, found = cells.table, cells.table.found
    times = [x for x in found.values() if x.column.is_time]
    are_dates = _are_dates(cells, trained)
    _learn_spelling(cells, are_dates, trained)
    zone = zone or trained.zone or next(filter(None, (cells.zone(x.place) for x in times)), None)
    clock, columns, durations = trained.clock(inputs, zone), {}, None
    for name, (column, place, sign) in found.items():
        if column.is_time and are_dates:
            columns[name] = cells.seconds(place, column, clock) / inputs.time_unit
        elif column.is_length and cells.holds_durations(place):
            durations = cells.durations(place, column) / inputs.time_unit
        else:
            columns[name] = sign * cells.numbers(place, column)
    amounts = {name: x for name, x in columns.items() if not found[name].column.is_time}
    _refuse_totals(cells, amounts)

    values = [columns.get(name, np.full(len(cells.rows), np.nan)) for name in inputs.input_names]
    if inputs.length_input and inputs.length_input not in columns:
        start = inputs.start_of(values)
        end = columns[END] if durations is None else start + durations
        for k in np.flatnonzero(end < start)[:1]:
            raise table.fault(cells.rows[k], f"{found[END].column.heading} lies before the start")
        values[inputs.input_names.index(inputs.length_input)] = inputs.length_between(start, end)
    reading = Reading(
        inputs=[name for name in inputs.optional_inputs if name in found],
        times=("dates" if are_dates else "numbers") if times else None,
        offsets=clock.has_offsets,
        zone=zone,
        decimal=table.numbers.decimal,
        percent={name: table.numbers.units.get(name) == "%" for name in amounts},
    )
    return np.stack(values).T, reading


def _are_dates(cells: Cells, trained: Reading) -> bool:
    """Rather than numbers, in the columns of times."""
    table = cells.table
    times = [x for x in table.found.values() if x.column.is_time]
    kinds = {cells.holds_dates(x.place, compact=trained.times != "numbers") for x in times}
    if len(kinds) > 1:
        headings = " and ".join(x.column.heading for x in times)
        raise UserError(f"{table.source}: {headings} must both be dates, or both numbers")
    try:
        for kind in kinds:
            trained.check_times(kind)
    except BadCell as fault:
        raise table.fault(cells.rows[0], f"{times[0].column.heading} {fault}") from None
    return any(kinds)


def _learn_spelling(cells: Cells, are_dates: bool, trained: Reading) -> None:
    """A whole table may spell in its own way. What it leaves open goes as in training."""
    table = cells.table
    for column, place, _ in table.found.values():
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
