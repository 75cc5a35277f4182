"""The `data.*` settings: which file, which columns, which episodes, and what to hold out."""

import codecs
import csv
import io
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import field_validator, model_validator

from onlineco.contract.task import Task
from onlineco.core.errors import Checked, UserError, validated
from onlineco.tables.dates import ORDERS, YEAR_LAST, Clock, DateReader, Order
from onlineco.tables.headings import Header, no_such_column
from onlineco.tables.numbers import BadCell, NumberReader
from onlineco.tables.reading import END, LATER, LENGTH, Reading, Rows
from onlineco.tables.table import Column, Table

IN_MEMORY = "<data frame>"  # in place of a file's name
# Their values count as typed, even if they look like numbers. So do those of `columns`.
TEXT_KEYS = ("file", "size", "value", "score", "order", "group", "sheet")
ID, CANCEL, DECISION = _FOR_STREAMS = "id", "cancel", "decision"  # columns that only `decide` reads
_MOST_HELD_OUT = 0.9


class DataSource(Checked):
    file: str | None = None
    sheet: str | None = None
    columns: dict[str, str] = {}
    size: str | None = None
    value: str | None = None
    score: str | None = None
    holdout: float | str = 0.2
    episodes: Literal["rows", "windows", "groups"] | None = None
    group: str | None = None
    per: Literal["hour", "day", "week", "month", "year"] | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Order | None = None
    zone: str | None = None
    encoding: str = "utf-8-sig"
    skip_missing: bool = False
    order: str = "auto"
    _trained: Reading | None = None

    @field_validator(*TEXT_KEYS, "encoding", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str | None:
        if isinstance(value, list | tuple):
            csv.writer(text := io.StringIO(), lineterminator="").writerow(value)
            return f"[{text.getvalue()}]"
        return None if value is None else str(value)

    @field_validator("columns", mode="before")
    @classmethod
    def _as_texts(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {name: cls._as_text(heading) for name, heading in value.items() if heading is not None}

    @field_validator("holdout", mode="before")
    @classmethod
    def _is_share_or_date(cls, value: Any) -> Any:
        if not (
            isinstance(value, str | date) or (type(value) in (int, float) and 0 <= value <= _MOST_HELD_OUT)
        ):
            raise ValueError(
                f"must be a share from 0 to {_MOST_HELD_OUT}, or a date such as 2024-09-01, not {value!r}"
            )
        return str(value) if isinstance(value, date) else value

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError:
            raise ValueError(f"must be one that Python knows, not {name!r}") from None
        return name

    @field_validator("zone")
    @classmethod
    def _is_a_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (LookupError, ValueError, OSError):
            raise ValueError(f"must be a name such as Europe/Lisbon, not {name!r}") from None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.group is None and (self.episodes == "groups" or self.per):
            raise ValueError("group must name the column that tells the groups apart")
        if self.group is not None and self.episodes not in (None, "groups"):
            raise ValueError(f"episodes is {self.episodes}, but data.group asks for groups")
        if isinstance(self.holdout, str):
            self._first_held_out()
        return self

    @property
    def trained(self) -> Reading:
        """How the training table was read, if this one is for a trained policy."""
        return self._trained or Reading()

    def after(self, trained: Reading | None) -> Self:
        found = self.model_copy()
        found._trained = trained
        return found

    def table(
        self, find_header: Callable[[Sequence[str]], Header], name: str, task: Task, *others: Column
    ) -> Table:
        """With a column for each of the problem's inputs, by default under that name, and for `others`."""
        inputs, flags, length = task.inputs, task.flag_inputs, task.inputs.calendar and LENGTH
        if not inputs.names and (task.dynamics.arrival_kinds or not others):
            raise UserError(f"{task.name} needs `inputs`, the names of an arrival's entries")
        optional = {*inputs.optional_inputs, length} - set(self.trained.inputs)
        columns = [
            Column(
                name=x,
                heading=x,
                non_negative=x in inputs.non_negative,
                is_flag=x in flags,
                is_time=x in inputs.time_inputs,
                is_length=x == length,
                is_optional=x in optional,
                is_label=x in task.labels.names,
                may_be_empty=x in inputs.label_inputs,
            )
            for x in inputs.names
        ]
        columns += [*([Column(END, END, is_time=True, is_optional=True)] if length else []), *others]
        chosen = self._headings(task, [*(x.name for x in columns), *(LATER if inputs.calendar else ())])
        columns = [
            x._replace(heading=chosen[x.name], is_optional=False) if x.name in chosen else x for x in columns
        ]
        header = find_header([x.heading for x in columns if not x.is_optional])
        numbers = NumberReader(self.decimal, header.delimiter in (",", ""))
        numbers.units = {name: "%" if is_so else "" for name, is_so in self.trained.percent.items()}
        table = Table(header, name, columns, numbers, DateReader([self.dates] if self.dates else ORDERS))
        if length:
            _choose_length_or_end(table, length, END in chosen and length not in chosen)
        return table

    @property
    def holds_out_by_date(self) -> bool:
        return isinstance(self.holdout, str)

    def reaches_holdout(self, rows: Rows) -> np.ndarray:
        """For each row, whether it is on or after that date."""
        assert rows.times is not None
        return rows.times >= self._first_held_out() - 1e-3

    def held_out_of(self, count: int) -> int:
        """If `holdout` is a share."""
        return int(count * float(self.holdout) + 1e-9)

    def _first_held_out(self) -> float:
        reader, text = DateReader([self.dates] if self.dates else YEAR_LAST), str(self.holdout)
        reader.learn_order([text])
        try:
            return Clock(by_date=True).seconds(reader.moment(text))
        except BadCell as fault:
            raise ValueError(f"holdout {fault}") from None

    def _headings(self, task: Task, known: Sequence[str]) -> dict[str, str]:
        """By input. A list such as size=[a,b] stands for size_1 and size_2."""
        given = {f"columns.{name}": heading for name, heading in self.columns.items()}
        given |= {name: x for name in ("size", "value", "score") if (x := getattr(self, name)) is not None}
        names, found = task.inputs.names, dict[str, str]()
        for key, heading in given.items():
            name = key.removeprefix("columns.")
            parts = {name: heading}
            if name not in names and f"{name}_1" in names:
                cells = next(csv.reader([heading.removeprefix("[").removesuffix("]")], skipinitialspace=True))
                parts = {f"{name}_{k + 1}": cell for k, cell in enumerate(cells)}
                if len(parts) != (count := sum(x.startswith(f"{name}_") for x in names)):
                    raise UserError(f"data.{key} needs {count} headings, as in [a,b], but has {len(parts)}")
            if not parts.keys() <= {*known, *_FOR_STREAMS}:
                raise UserError(
                    f"data.{key} does not apply to {task.name}, "
                    f"whose arrivals have {' and '.join(names)}; is env the one you meant?"
                )
            if twice := parts.keys() & found.keys():
                raise UserError(f"data.{key} names a second column for {min(twice)}")
            found |= parts
        return found


def _choose_length_or_end(table: Table, length: str, is_end_named: bool) -> None:
    if is_end_named:
        table.found.pop(length, None)
    elif length in table.found:
        table.found.pop(END, None)
    elif END not in table.found:
        raise UserError(
            f"{no_such_column(table.source, [length], table.header.row, table.header.cells).rstrip('.')}"
            f" (name it with data.columns.{length}, or a column of ends with data.columns.{END})"
        )


def changed(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> DataSource:
    """A policy's own settings, under those of a later command. Keys lack their `data.`."""
    settings = {**stored, "columns": dict(stored.get("columns", {}))}
    if changes.get("file"):  # these were the other table's
        settings |= {"sheet": None} | ({"order": "auto"} if stored.get("order") == "file" else {})
    changes = {**changes, **{f"columns.{name}": x for name, x in changes.get("columns", {}).items()}}
    for key, value in changes.items():
        if key == "columns":
            continue
        name = key.removeprefix("columns.")
        if name in ("size", "value", "score"):  # either form replaces the other
            settings[name] = settings["columns"][name] = None
        (settings if name == key else settings["columns"])[name] = value
    return validated(DataSource, settings, "data")


def is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__")
