"""The `data.*` settings: which file, which columns, and how much to hold out."""

import codecs
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onlineco.contract.problem import Problem, TableProblem
from onlineco.core.errors import SettingError, UserError, check_choice, check_number
from onlineco.data.table import read_table


@dataclass(frozen=True)
class DataSource:
    file: str | None = None
    size: str | None = None
    value: str | None = None
    score: str | None = None
    holdout: float = 0.2
    decimal: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        check_number("holdout", self.holdout, 0, 0.9)
        if self.decimal is not None:
            check_choice("decimal", self.decimal, ("point", "comma"))
        try:
            codecs.lookup(str(self.encoding))
        except LookupError:
            raise SettingError(f"encoding {self.encoding!r} is unknown") from None

    def headings(self, problem: Problem) -> tuple[list[str], list[str]]:
        """Each input's heading (by default its own name), and those that must not be negative."""
        chosen = {"size": self.size, "value": self.value, "score": self.score}
        for name, heading in chosen.items():
            if heading is not None and name not in problem.input_names:
                raise UserError(
                    f"data.{name} does not apply to {type(problem).__name__}, "
                    f"whose arrivals have {' and '.join(problem.input_names)}; is env the one you meant?"
                )
        headings = {
            name: name if chosen.get(name) is None else str(chosen[name]) for name in problem.input_names
        }
        return list(headings.values()), [headings[name] for name in problem.non_negative]

    def read(self, problem: Problem) -> np.ndarray:
        if not isinstance(problem, TableProblem):
            raise UserError(f"data.file: {type(problem).__name__} cannot take its arrivals from a table")
        return read_table(Path(str(self.file)), *self.headings(problem), self.decimal, self.encoding)

    def split(self, rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on, and the last whole runs of n rows that fit in the held-out share."""
        held = int(len(rows) * self.holdout + 1e-9) // n * n
        if len(rows) < n or (self.holdout > 0 and not 0 < held <= len(rows) - n):
            raise UserError(
                f"{self.file} has {len(rows):,} rows, too few to train on env.n={n} and hold out a run of "
                f"that length with data.holdout={self.holdout}; change one of the two (0 holds out nothing)"
            )
        return rows[: len(rows) - held], rows[len(rows) - held :]
