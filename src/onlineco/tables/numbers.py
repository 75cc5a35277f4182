"""Numbers and labels as people write them: with either decimal mark, separators, a currency or a % sign."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

MAX_MAGNITUDE = 1e15
MISSING = frozenset(("", ".", "..", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "none"))

_MARKS = {".": "point", ",": "comma"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, group in ((".", ", \xa0\u202f'’"), (",", ". \xa0\u202f'’"))
}
_UNIT = r"[A-Z]{0,2}[$¢£¥\u20a0-\u20c0]|[A-Z]{3}|%|kr\.?|zł|Kč|Fr\.|Rs\.?"
_DRESSED = re.compile(rf"([+-]?)\s*({_UNIT})?\s*(.*?)\s*({_UNIT})?")
_PLAIN = re.compile(r"-?[0-9]{1,15}(\.[0-9]*)?")  # most cells, which a stream must read quickly
YES, NO = ("1", "true", "yes", "y"), ("0", "false", "no", "n")  # of a column that can hold nothing else
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_WHOLE = re.compile(r"(-?\d+)[.,]0")  # as a column of whole numbers with gaps is written
_MARKLESS = re.compile(r"-?\d+e-\d+")


class BadCell(ValueError):
    """The message continues a sentence that starts with the column's name."""


class NumberReader:
    """For one table, which has one decimal mark, and one unit in each column."""

    def __init__(self, decimal: str | None, commas_separate: bool) -> None:
        self.commas_separate = commas_separate
        self.units: dict[str, str] = {}  # replaced, never changed, so that a refused row can be undone
        self.settle(decimal)

    def settle(self, decimal: str | None) -> None:
        self.marks = {mark for mark, name in _MARKS.items() if decimal in (None, name)}

    @property
    def decimal(self) -> Any:
        """The mark's name, once it is known."""
        return _MARKS[min(self.marks)] if len(self.marks) == 1 else None

    def learn_mark(self, cells: Iterable[str]) -> None:
        """A number such as 12,5 settles what the comma in 1,250 means."""
        for cell in (x for x in cells if "." in x or "," in x) if len(self.marks) > 1 else ():
            bare = _undressed(cell)[0]
            if len(marks := {mark for mark in self.marks if _NUMBER[mark].fullmatch(bare)}) == 1:
                self.marks = marks
                return

    def is_number(self, cell: str) -> bool:
        return any(pattern.fullmatch(_undressed(cell)[0]) for pattern in _NUMBER.values())

    def number(self, column: str, cell: str, is_flag: bool = False) -> float:
        if is_flag and cell.casefold() in _FLAGS:
            return _FLAGS[cell.casefold()]
        if (
            "." in self.marks
            and self.commas_separate
            and self.units.get(column) == ""
            and _PLAIN.fullmatch(cell)
        ):
            return float(cell)
        bare, unit = _undressed(cell)
        # Where commas separate cells, an unquoted point is a decimal point.
        marks = {"."} if len(self.marks) > 1 and self.commas_separate and "," not in bare else self.marks
        readings = {
            float(re.sub(rf"[^\deE+\-{mark}]", "", bare).replace(mark, "."))
            for mark in marks
            if _NUMBER[mark].fullmatch(bare)
        }
        if not readings:
            fault = f"is {cell!r}, which is not a number" if cell else "is empty"
            if self.is_number(cell):
                fault += f" with a decimal {_MARKS[min(marks)]}, as earlier ones had; see data.decimal"
            raise BadCell(fault)
        if len(readings) > 1:
            raise BadCell(
                f"is {cell!r}, which could mean {min(readings):g} or {max(readings):g}; "
                "set data.decimal to point or comma"
            )
        if abs(value := readings.pop()) > MAX_MAGNITUDE:
            raise BadCell(f"is {cell}, past the limit of {MAX_MAGNITUDE:g}")
        # A bare 5 among dollars is dollars, but among percentages it could be 500%.
        usual = self.units.get(column, unit) if value else unit
        if unit != usual and ("%" in (unit, usual) or (unit and usual)):
            raise BadCell(f"is {cell!r}, but earlier rows {f'are in {usual}' if usual else 'have no unit'}")
        if value and self.units.get(column) != (unit or usual):
            self.units = self.units | {column: unit or usual}
        return value


def _undressed(cell: str) -> tuple[str, str]:
    """The number and its unit. Accountants put a loss in brackets."""
    cell = cell.strip().replace("−", "-")
    if cell[:1] + cell[-1:] == "()":
        cell = f"-{cell[1:-1]}"
    found = _DRESSED.fullmatch(cell)
    return (found[1] + found[3], (found[2] or "") + (found[4] or "")) if found else (cell, "")


def as_label(value: Any) -> str:
    """Empty for one that is missing."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    if text.casefold() in MISSING or text == "<NA>":
        return ""
    return repr(float(text)) if _MARKLESS.fullmatch(text) else without_decimals(text)


def among_texts(value: Any) -> str:
    """A typed cell among texts. A number gets no decimal mark, so that it means the same under either."""
    if not isinstance(value, float | np.floating | Decimal) or not math.isfinite(value):
        return str(value)
    if value % 1 == 0:
        return str(int(value))
    sign, digits, exponent = Decimal(str(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def without_decimals(text: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
