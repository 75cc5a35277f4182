"""CSV rows as requests, cancellations and reports. A row that is refused changes nothing."""

import contextlib
import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from onlineco.core.errors import UserError
from onlineco.core.files import csv_line
from onlineco.language.flat import as_json
from onlineco.serving.desk import UNDECIDED, Answer, Desk, key_of
from onlineco.tables import dates
from onlineco.tables.dates import Clock
from onlineco.tables.headings import Header, decoded, find_header, place_of, rows_of
from onlineco.tables.numbers import MISSING, NO, YES, BadCell, as_label
from onlineco.tables.reading import CANCELLED, calendar_group
from onlineco.tables.source import CANCEL, DECISION, ID, DataSource
from onlineco.tables.table import Column, Table

_SOURCE = "standard input"


class Reply(NamedTuple):
    word: str  # as CSV, with a cell for each of several choices
    price: float | None = None


class Stream:
    """If it `records`, rows may bring decisions."""

    def __init__(
        self, text: Iterable[str], desk: Desk, source: DataSource, with_price: bool, records: bool = False
    ) -> None:
        self.desk, self.source, self.with_price, self.records = desk, source, with_price, records
        self.lines = decoded(text, _SOURCE)
        inputs, outcomes, trained = desk.task.inputs, desk.ledger.outcomes, source.trained
        others = [name for name in (inputs.step_input, ID, CANCEL, *outcomes) if name]
        columns = [
            Column(name, name, is_flag=outcomes.get(name) == "bool", is_optional=True)
            for name in others
            if name not in inputs.names
        ]
        listing = desk.task.choices.listing
        self.choices = (listing and listing.fields) or (DECISION,)
        if records:
            earlier = [*self.choices, *([CANCELLED] if inputs.calendar else [])]
            columns += [Column(name, name, is_optional=True, is_label=True) for name in earlier]
        self.table: Table = source.table(self._find_header, _SOURCE, desk.task, *columns)
        self.table.numbers.settle(source.decimal or trained.decimal)
        self.table.dates.orders = (source.dates,) if source.dates else tuple(trained.dates)
        is_dated = trained.times == "dates" if trained.times else inputs.time_unit >= dates.DAY
        self.compact, self.counts_from_1 = is_dated, not inputs.has_own("answer")

        found = dict(self.table.found)
        own = {x.name: found.pop(x.name) for x in columns if x.name in found and x.name != inputs.step_input}
        self.id, self.cancel = own.pop(ID, None), own.pop(CANCEL, None)
        self.cancelled = own.pop(CANCELLED, None) if records else None
        self.made = [own.pop(name) for name in self.choices if records and name in own]
        if records and len(self.made) < len(self.choices) and (desk.task.options > 1 or listing):
            raise UserError(f"--record needs the decisions, in a column {' and one '.join(self.choices)}")
        self.arrival, self.outcomes = list(found.values()), list(own.values())
        self.group_place = (
            place_of(self.table.header, _SOURCE, source.group, True)[0] if source.group else None
        )

    def __iter__(self) -> Iterator[tuple[int, list[str] | UserError]]:
        return rows_of(self.lines, self.table.header, _SOURCE)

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
        key = key_of(text) if self.id and (text := cells[self.id.place].strip()) else None
        if self._cancels(cells):
            if key is None:
                advice = "" if self.id else "; name the column of the ids with data.columns.id"
                raise UserError(f"a cancellation needs its id{advice}")
            self.desk.cancel(key)
            return Reply("cancelled")
        outcomes = self._outcomes(row, cells) if self.outcomes else None
        if outcomes and not any(cells[x.place].strip() for x in (*self.arrival, *self.made)):
            self.desk.report(outcomes)
            return Reply("noted")
        if self.source.skip_missing and any(
            cells[x.place].strip().casefold() in MISSING for x in self.arrival if not x.column.may_be_empty
        ):
            return Reply("skipped")
        decision, price, is_repeat = self._decide(row, cells, key)
        if outcomes and not is_repeat:
            self.desk.report(outcomes)
        if self.cancelled and as_label(cells[self.cancelled.place]).casefold() not in ("", *NO):
            if key is None:
                self.desk.take_back(decision)
            else:
                self.desk.cancel(key)
            return Reply("cancelled")
        return Reply(self._in_words(decision), price)

    def _in_words(self, answer: Any) -> str:
        listing = self.desk.task.choices.listing
        if not (listing and self.counts_from_1):
            return _in_words(answer, self.counts_from_1)
        if answer is None:
            return "ended"
        return ",".join(map(as_cell, answer if listing.fields else [answer]))

    def _decide(self, row: int, cells: list[str], key: str | None) -> Answer:
        named = self.table.values(row, cells, self.arrival, self.compact)
        label = group = self.desk.group
        if self.group_place is not None:
            label = self._label(row, cells[self.group_place].strip())
            is_past = isinstance(label, int) and isinstance(group, int) and label < group
            if is_past and key not in self.desk.requests.by_id:  # its budget would be handed out again
                raise UserError(
                    f"{self.source.group} is {cells[self.group_place].strip()}, whose group is over"
                )
        answer = self.desk.decide(
            (), named, key, self.with_price, group not in (None, label), self._made(cells)
        )
        if not answer.is_repeat:
            self.desk.group = label
        return answer

    def _made(self, cells: list[str]) -> Any:
        """The inverse of `_in_words`."""
        if not self.made:
            return True if self.records else UNDECIDED
        words, listing = [cells[x.place].strip() for x in self.made], self.desk.task.choices.listing
        if not any(words):
            return UNDECIDED
        if not (listing and self.counts_from_1):
            return _from_words(words[0], self.desk.task.options, self.counts_from_1)
        if words[0] == "ended" and "ended" not in listing.lists[0].values:
            return None
        lists = {name: own.values for name, own in zip(listing.names or [DECISION], listing.lists)}
        values = [self._listed(word, lists.get(name, [])) for word, name in zip(words, self.choices)]
        return tuple(values) if listing.fields else values[0]

    def _listed(self, word: str, values: list[Any]) -> Any:
        for value in values:
            if word in (str(value), *next(csv.reader([as_cell(value)]))):
                return value
        with contextlib.suppress(BadCell, json.JSONDecodeError):
            return json.loads(word) if word.startswith("[") else self.table.numbers.number(DECISION, word)
        return word

    def _cancels(self, cells: list[str]) -> bool:
        cell = cells[self.cancel.place].strip() if self.cancel else ""
        if (word := as_label(cell).casefold()) not in (*YES, *NO) and cell and self.id:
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
    if isinstance(value := as_json(value), float):
        return f"{value:.12g}"
    return csv_line([value if isinstance(value, str) or type(value) is int else json.dumps(value)])


def _in_words(answer: bool | int | str | None, counts_from_1: bool) -> str:
    if isinstance(answer, str):
        return answer
    if isinstance(answer, bool):
        return "accept" if answer else "reject"
    if answer is None:
        return "nobody"
    return str(answer + 1 if counts_from_1 else answer)


def _from_words(cell: str, options: int, counts_from_1: bool) -> bool | int | str | None:
    word = as_label(cell).casefold()
    if options == 1:
        return True if word in ("accept", *YES) else False if word in ("reject", *NO) else cell
    return None if word == "nobody" else int(word) - counts_from_1 if word.isdecimal() else cell
