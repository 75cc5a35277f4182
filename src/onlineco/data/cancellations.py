"""Notices a log whose cancellations would otherwise count as stays."""

import re

from onlineco.core.errors import UserError
from onlineco.data.cells import Cells
from onlineco.data.labels import as_label
from onlineco.data.numbers import NO, YES
from onlineco.data.reading import CANCELLED, FEE
from onlineco.data.table import Table

_CANCELLED = re.compile(r"cancel|no[\s_-]?show|storn|ann?ul|\bcxl", re.IGNORECASE)
_STATUS = re.compile(r"stat(us|e|ut|o)|estado|outcome", re.IGNORECASE)
_TERMS = re.compile(r"polic|deadline|previous|prior|free|able|until", re.IGNORECASE)  # not what happened
_ADVICE = f"give the time of each cancellation in a column, and name it with data.columns.{CANCELLED}"


def telltales(table: Table) -> list[int]:
    """The places of the columns whose headings may speak of cancellations."""
    return [
        place
        for place, heading in enumerate(table.header.cells)
        if (_CANCELLED.search(heading) or _STATUS.search(heading)) and not _TERMS.search(heading)
    ]


def settle(cells: Cells, places: list[int]) -> list[str]:
    """Leaves out a column `cancelled` that holds no times, and the fees with it. Returns any warning."""
    table, found = cells.table, cells.table.found.get(CANCELLED)
    if found and (words := _words(cells, found.place)) and words <= {*YES, *NO}:
        if not found.column.is_optional:
            raise UserError(
                f"{table.source}: {found.column.heading} says whether a request was cancelled, but not when; "
                "it needs the time, or an empty cell"
            )
        del table.found[CANCELLED]
    if CANCELLED in table.found:
        return []
    if (fee := table.found.pop(FEE, None)) and not fee.column.is_optional:
        raise UserError(f"{table.source} has fees but no cancellations; {_ADVICE}")
    for place in places:
        heading, words = table.header.cells[place], _words(cells, place)
        if any(map(_CANCELLED.search, words)) or (_CANCELLED.search(heading) and words - set(NO)):
            return [
                f"Warning: {heading!r} suggests that {table.source} has cancellations, but they count as "
                f"stays that paid in full; {_ADVICE}."
            ]
    return []


def _words(cells: Cells, place: int) -> set[str]:
    return {as_label(label).casefold() for label in cells.labels(place)[1]} - {""}
