"""The `data.*` settings: which file, which columns, and how much to hold out."""

import codecs
import io
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from onlineco.contract.dynamics import Dynamics
from onlineco.contract.problem import Problem, TableProblem
from onlineco.core.errors import UserError
from onlineco.core.validation import Checked
from onlineco.data.table import Column, Rows, Table

MAX_BYTES = 100_000_000
IN_MEMORY = "<data frame>"  # in place of a file's name
TEXT_KEYS = ("file", "size", "value", "score")  # whose values count as typed, even if they look like numbers


class DataSource(Checked):
    file: str | None = None
    size: str | None = None
    value: str | None = None
    score: str | None = None
    holdout: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8-sig"
    skip_missing: bool = False
    order: Literal["auto", "file"] = "auto"

    @field_validator(*TEXT_KEYS, "encoding", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str | None:
        return None if value is None else str(value)

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError:
            raise ValueError(f"must be one that Python knows, not {name!r}") from None
        return name

    def columns(self, problem: Problem) -> list[Column]:
        """One for each of the problem's inputs, by default under that name."""
        chosen = {"size": self.size, "value": self.value, "score": self.score}
        for name, heading in chosen.items():
            if heading is not None and name not in problem.input_names:
                raise UserError(
                    f"data.{name} does not apply to {type(problem).__name__}, "
                    f"whose arrivals have {' and '.join(problem.input_names)}; is env the one you meant?"
                )
        flags = Dynamics(problem).flag_inputs()
        return [
            Column(chosen.get(name) or name, name in problem.non_negative, name in flags)
            for name in problem.input_names
        ]

    def read(self, problem: Problem, frame: Any = None) -> Rows:
        """The file or, in its place, a pandas data frame."""
        if not isinstance(problem, TableProblem):
            raise UserError(f"data.file: {type(problem).__name__} cannot take its arrivals from a table")
        if frame is None and self.file == IN_MEMORY:
            raise UserError(
                "this policy was trained on a data frame, which is not stored; name the data to use"
            )
        try:
            with (
                self._opened()
                if frame is None
                else io.StringIO(frame.to_csv(index=False), newline="") as lines
            ):
                table = Table(lines, str(self.file), self.columns(problem), self.decimal)
                return table.read(self.skip_missing, keep_order=self.order == "file")
        except OSError as error:
            raise UserError(f"cannot read {self.file}: {error.strerror}") from None

    def _opened(self) -> io.TextIOBase:
        path = Path(str(self.file)).expanduser()
        if (size := path.stat().st_size) > MAX_BYTES:
            raise UserError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}")
        return path.open(encoding=self.encoding, newline="")

    def split(self, rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on, and the last whole runs of n rows that fit in the held-out share."""
        held = int(len(rows) * self.holdout + 1e-9) // n * n
        if len(rows) < n or (self.holdout > 0 and not 0 < held <= len(rows) - n):
            raise UserError(
                f"{self.file} has {len(rows):,} rows, too few to train on env.n={n} and hold out a run of "
                f"that length with data.holdout={self.holdout}; change one of the two (0 holds out nothing)"
            )
        return rows[: len(rows) - held], rows[len(rows) - held :]
