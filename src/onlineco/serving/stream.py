"""CSV rows as requests, cancellations and reports. A row that is refused changes nothing."""

import csv
import io
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from onlineco.core.errors import UserError
from onlineco.data import dates, lines
from onlineco.data.clock import Clock
from onlineco.data.headings import Header, find_header, place_of
from onlineco.data.labels import as_label
from onlineco.data.numbers import MISSING, NO, YES
from onlineco.data.rows import calendar_group
from onlineco.data.source import CANCEL, ID, DataSource
from onlineco.data.table import Column, Table
from onlineco.language.flat import as_json
from onlineco.serving.desk import Answer, Desk
from onlineco.serving.requests import IdInUse

log = logging.getLogger(__name__)

_SOURCE = "standard input"


class Reply(NamedTuple):
    word: str  # as CSV, with a cell for each of several choices
    price: float | None = None
    has_changed: bool = False  # the state


class Stream:
    """`group` is the label of the group that is under way."""

    def __init__(self, text: Iterable[str], desk: Desk, source: DataSource, with_price: bool) -> None:
        self.desk, self.source, self.with_price = desk, source, with_price
        self.lines = lines.decoded(text, _SOURCE)
        inputs, outcomes, trained = desk.task.inputs, desk.ledger.outcomes, source.trained
        others = [name for name in (inputs.step_input, ID, CANCEL, *outcomes) if name]
        columns = [
            Column(name, name, is_flag=outcomes.get(name) == "bool", is_optional=True)
            for name in others
            if name not in inputs.input_names
        ]
        self.table: Table = source.table(self._find_header, _SOURCE, desk.task, *columns)
        self.table.numbers.settle(source.decimal or trained.decimal)
        self.table.dates.orders = (source.dates,) if source.dates else tuple(trained.dates)
        is_dated = trained.times == "dates" if trained.times else inputs.time_unit >= dates.DAY
        self.compact, self.counts_from_1 = is_dated, inputs.answers_with_options

        found = dict(self.table.found)
        own = {x.name: found.pop(x.name) for x in columns if x.name in found and x.name != inputs.step_input}
        self.id, self.cancel = own.pop(ID, None), own.pop(CANCEL, None)
        self.arrival, self.outcomes = list(found.values()), list(own.values())
        # A column that merely has this heading may hold something else, such as a customer's number.
        self.ids_may_recur = not self.cancel and ID not in source.columns
        self.has_warned = False
        self.group: Any = None
        self.group_place = (
            place_of(self.table.header, _SOURCE, source.group, True)[0] if source.group else None
        )

    def __iter__(self) -> Iterator[tuple[int, list[str] | UserError]]:
        return lines.rows_of(self.lines, self.table.header, _SOURCE)

    def reply(self, row: int, cells: list[str] | UserError) -> Reply:
        if isinstance(cells, UserError):
            raise cells
        settled = self.table.settled
        try:
            return self._reply(row, cells)
        except UserError as error:
            self.table.settled = settled
            raise error if str(error).startswith(_SOURCE) else self.table.fault(row, error) from None

    def _reply(self, row: int, cells: list[str]) -> Reply:
        key = (self.id and cells[self.id.place].strip()) or None
        if self.id and self._cancels(cells):
            if key is None:
                raise UserError("a cancellation needs its id")
            return Reply("cancelled", has_changed=self.desk.cancel(key))
        outcomes = self._outcomes(row, cells) if self.outcomes else None
        if outcomes and not any(cells[x.place].strip() for x in self.arrival):
            self.desk.ledger.report(outcomes)
            return Reply("noted", has_changed=True)
        if self.source.skip_missing and any(
            cells[x.place].strip().casefold() in MISSING for x in self.arrival if not x.column.may_be_empty
        ):
            return Reply("skipped")
        decision, price, is_repeat = self._decide(row, cells, key)
        if outcomes and not is_repeat:
            self.desk.ledger.report(outcomes)
        return Reply(self._in_words(decision), price, not is_repeat)

    def _in_words(self, answer: Any) -> str:
        listing = self.desk.task.choices.listing
        if not (listing and self.counts_from_1):
            return _in_words(answer, self.counts_from_1)
        if answer is None:
            return "ended"
        return ",".join(map(as_cell, answer if listing.turns else [answer]))

    def _decide(self, row: int, cells: list[str], key: str | None) -> Answer:
        named, label = self.table.values(row, cells, self.arrival, self.compact), self.group
        if self.group_place is not None:
            label = self._label(row, cells[self.group_place].strip())
            is_past = isinstance(label, int) and isinstance(self.group, int) and label < self.group
            if is_past and key not in self.desk.requests.by_id:  # its budget would be handed out again
                raise UserError(
                    f"{self.source.group} is {cells[self.group_place].strip()}, whose group is over"
                )
        try:
            answer = self.desk.decide((), named, key, self.with_price, begins=self.group not in (None, label))
        except IdInUse as error:
            if not self.ids_may_recur:
                raise
            if not self.has_warned:
                log.warning(f"Warning: in row {row}, {error}. Such rows are decided as if they had no id.")
            self.has_warned = True
            return self._decide(row, cells, None)
        if not answer.is_repeat:
            self.group = label
        return answer

    def _cancels(self, cells: list[str]) -> bool:
        cell = cells[self.cancel.place].strip() if self.cancel else ""
        if (word := as_label(cell).casefold()) not in (*YES, *NO) and cell:
            raise UserError(f"{CANCEL} must be true, false or empty, not {cell!r}")
        return word in YES

    def _outcomes(self, row: int, cells: list[str]) -> dict[str, Any]:
        filled = [x for x in self.outcomes if cells[x.place].strip()]
        return self.desk.ledger.checked_outcomes(self.table.values(row, cells, filled, False))

    def _label(self, row: int, cell: str) -> Any:
        if cell and not dates.are_dates([cell]):
            return cell
        heading = str(self.source.group)
        self.table.dates.learn_order([cell])
        moment: Any = self.table.value(row, Column(heading, heading), cell, is_date=True)
        local = Clock(by_date=True, zone=self.source.zone or self.source.trained.zone)
        return int(calendar_group(local.seconds(moment), self.source.per))

    def _find_header(self, headings: Sequence[str]) -> Header:
        header, self.lines = find_header(self.lines, _SOURCE, headings)
        return header


def as_cell(value: Any) -> str:
    """A spreadsheet takes no label for a formula."""
    value = as_json(value)
    if isinstance(value, str):
        value = f"'{value}" if value.startswith(("=", "+", "-", "@")) else value
    else:
        value = f"{value:.12g}" if isinstance(value, float) else json.dumps(value)
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow([value])
    return line.getvalue()[:-1]


def _in_words(answer: bool | int | str | None, counts_from_1: bool) -> str:
    if isinstance(answer, str):
        return answer
    if isinstance(answer, bool):
        return "accept" if answer else "reject"
    if answer is None:
        return "nobody"
    return str(answer + 1 if counts_from_1 else answer)
