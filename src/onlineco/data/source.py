"""The `data.*` settings: which file, which columns, which episodes, and what to hold out."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import field_validator, model_validator

from onlineco.contract.dynamics import Dynamics
from onlineco.contract.endless import EndlessProblem
from onlineco.contract.problem import Problem
from onlineco.core.errors import UserError
from onlineco.core.validation import Checked, validated
from onlineco.data import formats
from onlineco.data.dates import DateReader
from onlineco.data.numbers import BadCell
from onlineco.data.rows import Rows
from onlineco.data.table import Column, Table

IN_MEMORY = "<data frame>"  # in place of a file's name
# Their values count as typed, even if they look like numbers. So do those of `columns`.
TEXT_KEYS = ("file", "size", "value", "score", "order", "group", "sheet")
_MOST_HELD_OUT = 0.9


class DataSource(Checked):
    file: str | None = None
    sheet: str | None = None
    columns: dict[str, str] = {}  # noqa: RUF012
    size: str | None = None
    value: str | None = None
    score: str | None = None
    holdout: float | str = 0.2
    episodes: Literal["rows", "windows", "groups"] | None = None
    group: str | None = None
    per: Literal["hour", "day", "week", "month", "year"] | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day_first", "month_first"] | None = None
    encoding: str = "utf-8-sig"
    skip_missing: bool = False
    order: str = "auto"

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

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.group is None and (self.episodes == "groups" or self.per):
            raise ValueError("group must name the column that tells the groups apart")
        if self.group is not None and self.episodes not in (None, "groups"):
            raise ValueError(f"episodes is {self.episodes}, but data.group asks for groups")
        if isinstance(self.holdout, str):
            self._first_held_out()
        return self

    def table(self, lines: Iterable[str], name: str, problem: Problem, *others: Column) -> Table:
        """With a column for each of the problem's inputs, by default under that name, and then `others`."""
        if not problem.input_names:
            raise UserError(f"{type(problem).__name__} needs `inputs`, the names of an arrival's entries")
        chosen, flags = self._headings(problem), Dynamics(problem).flag_inputs()
        columns = [
            Column(
                chosen.get(name, name),
                name in problem.non_negative,
                name in flags,
                problem.time_unit if name in problem.time_inputs else None,
                name in problem.optional_inputs and name not in chosen,
            )
            for name in problem.input_names
        ]
        return Table(lines, name, [*columns, *others], self.decimal, self.dates)

    def read(self, problem: Problem, frame: Any = None, to_split: bool = False) -> Rows:
        """The file or, in its place, a data frame."""
        from onlineco.data.arrivals import Arrangement, read_arrivals  # here, since `decide` needs no Arrow

        if frame is None and self.file == IN_MEMORY:
            raise UserError(
                "this policy was trained on a data frame, which is not stored; name the data to use"
            )
        is_endless = isinstance(problem, EndlessProblem)
        if is_endless and (self.episodes or self.group):
            raise UserError(
                f"data.episodes and data.group do not apply: {type(problem).__name__} has one long run"
            )
        path = Path(str(self.file)).expanduser()
        text = (
            formats.file_text(path, self.encoding, self.sheet) if frame is None else formats.frame_text(frame)
        )
        table = self.table(
            (x[0] for x in re.finditer(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+", text)), str(self.file), problem
        )
        how = Arrangement(
            self.skip_missing,
            self.order != "file",
            None if self.order in ("auto", "file") else self.order,
            self.group,
            self.per,
            to_split and isinstance(self.holdout, str) and not is_endless,
        )
        rows = read_arrivals(table, text, how)
        if not isinstance(problem, EndlessProblem):
            return rows
        if fault := problem.first_fault(rows.values):
            raise table.fault(rows.numbers[fault[0]], fault[1])
        arrivals, dues = problem.moments(rows.values)
        return rows._replace(times=dues * problem.time_unit).taking(np.argsort(arrivals, kind="stable"))

    def split(self, rows: Rows, n: int | None) -> tuple[Rows, Rows]:
        """Those to train on, and those held out. `n` is None for a problem that has no episodes."""
        count, edges, times = len(rows.values), rows.edges, rows.times
        if isinstance(self.holdout, str):
            assert times is not None
            if n is None and not rows.has_dates:
                raise UserError(
                    f"data.holdout is a date, but the times in {self.file} are numbers; give a share"
                )
            is_held = times >= self._first_held_out() - 1e-3
            if edges is not None:
                is_held = np.repeat(np.logical_or.reduceat(is_held, edges[:-1]), np.diff(edges))
        elif n is None:
            assert times is not None
            is_held = times >= np.append(np.sort(times), np.inf)[count - int(count * self.holdout + 1e-9)]
        elif edges is not None:
            is_held = np.arange(count) >= edges[-1 - int((len(edges) - 1) * self.holdout + 1e-9)]
        else:
            is_held = np.arange(count) >= count - int(count * self.holdout + 1e-9) // n * n
        held, least = int(is_held.sum()), 1 if n is None or edges is not None else n
        if count - held < least or (self.holdout != 0 and held < least):
            runs = f" on env.n={n} and hold out a run of that length" if least > 1 else " and to score"
            raise UserError(
                f"{self.file} has {count:,} rows, of which data.holdout={self.holdout} holds out {held:,}: "
                f"too few to train{runs}; change the setting (0 holds out nothing)"
            )
        return rows.taking(~is_held), rows.taking(is_held)

    def _first_held_out(self) -> float:
        reader, text = DateReader(self.dates), str(self.holdout)
        reader.learn_order([text])
        try:
            return reader.seconds(text)
        except BadCell as fault:
            raise ValueError(f"holdout {fault}") from None

    def _headings(self, problem: Problem) -> dict[str, str]:
        """By input. A list such as size=[a,b] stands for size_1 and size_2."""
        given = {f"columns.{name}": heading for name, heading in self.columns.items()}
        given |= {name: x for name in ("size", "value", "score") if (x := getattr(self, name)) is not None}
        names, found = problem.input_names, dict[str, str]()
        for key, heading in given.items():
            name = key.removeprefix("columns.")
            parts = {name: heading}
            if name not in names and f"{name}_1" in names:
                cells = next(csv.reader([heading.removeprefix("[").removesuffix("]")], skipinitialspace=True))
                parts = {f"{name}_{k + 1}": cell for k, cell in enumerate(cells)}
                if len(parts) != (count := sum(x.startswith(f"{name}_") for x in names)):
                    raise UserError(f"data.{key} needs {count} headings, as in [a,b], but has {len(parts)}")
            if not parts.keys() <= set(names):
                raise UserError(
                    f"data.{key} does not apply to {type(problem).__name__}, "
                    f"whose arrivals have {' and '.join(names)}; is env the one you meant?"
                )
            if twice := parts.keys() & found.keys():
                raise UserError(f"data.{key} names a second column for {min(twice)}")
            found |= parts
        return found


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
