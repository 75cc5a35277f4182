"""What every kind of table offers: its header, and then the columns that are asked for."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from onlineco.core.errors import UserError
from onlineco.tables.headings import Header

MAX_BYTES = 100_000_000
MAX_ROWS = 1_000_000
_MOST_GLANCED = 15_000_000  # cells of the columns that are not in use


class Block(NamedTuple):
    rows: np.ndarray  # their numbers, as a spreadsheet shows them
    columns: dict[int, Any]  # Arrow's arrays, by their place under the header


class Grid(Protocol):
    def header(self, headings: Sequence[str]) -> Header:
        """The first row that has them all."""

    def block(self, header: Header, used: Collection[int]) -> Block:
        """The rows under it. Other columns come too where they may reveal totals, or the rows' dates."""


def with_others(used: Collection[int], others: Sequence[int], rows: int) -> list[int]:
    """The places in use, and as many others as can be afforded."""
    return sorted({*used, *others[: _MOST_GLANCED // max(rows, 1)]})


def check_rows(source: object, count: int, slack: int = 1) -> None:
    if count > slack * MAX_ROWS:
        raise UserError(f"{source} has more than {MAX_ROWS:,} rows, which is the limit")


def check_bytes(source: object, size: float) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{source} holds more than {MAX_BYTES:,} bytes, which is the limit")
