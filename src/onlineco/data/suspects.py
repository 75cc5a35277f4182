"""What makes a well-formed table something other than a list of arrivals: totals, and time running
backwards.
"""

import re
from collections.abc import Sequence

import numpy as np

_TOTAL = re.compile(
    r"\b((sub|grand|sous)?totale?s?|sum|(zwischen|gesamt)?summe|gesamt|totaal|somme|suma)\b", re.IGNORECASE
)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}-\d\d$|(19|20)\d{6}$|.*[A-Za-z]{3}.*\d\d")
_FEWEST_SUMMED = 5  # in a shorter table, a row can be the sum of the others by chance


def may_be_totals(rows: Sequence[Sequence[str]]) -> dict[int, bool]:
    """Rows that say so (True), or that lack the label of the row above (False)."""
    found = {k: False for k in range(1, len(rows)) if not rows[k][0] and rows[k - 1][0]}
    texts = list(map(" ".join, rows))
    everything = "\n".join(texts).casefold()
    if any(word in everything for word in ("tota", "sum", "gesamt", "somme")):
        found |= {k: True for k, text in enumerate(texts) if _TOTAL.search(text)}
    return found


def find_total(values: np.ndarray, suspects: dict[int, bool]) -> tuple[int, int, str] | None:
    """The row and the column of a total, and what it sums."""
    marked = sorted(suspects)
    plain = values.copy()
    plain[marked] = 0
    sums = np.vstack([0 * values[:1], plain.cumsum(axis=0)])
    for before, row, after in zip([-1, *marked], marked, [*marked[1:], len(values)]):
        for start, stop, what in (
            (before + 1, row, "rows above"),
            (row + 1, after, "rows below"),
            (0, len(values), "other rows"),
        ):
            equal = np.isclose(sums[stop] - sums[start], values[row], 1e-3, 0) & (values[row] != 0)
            if equal.any() and (suspects[row] or (equal.all() and stop - start > 2 and what == "rows above")):
                return row, int(equal.argmax()), what
    for row, what in ((len(values) - 1, "rows above"), (0, "rows below")):
        equal = np.isclose(values.sum(axis=0) - values[row], values[row], 1e-4, 0)
        if (equal := equal & (np.count_nonzero(values, axis=0) > _FEWEST_SUMMED)).any():
            return row, int(equal.argmax()), what
    return None


def newest_first(sample: Sequence[Sequence[str]], skipped: Sequence[int]) -> int | None:
    """A column whose dates only fall, if no column's only rise, whichever of day and month comes first."""
    from dateutil import parser

    falling, rising = [], []
    for place, cells in enumerate(zip(*sample)):
        if place not in skipped and all(_DATE.match(cell.strip()) for cell in cells):
            for day_first in (False, True) if re.match(r"\s*\d\d?[-/.]", cells[0]) else (False,):
                try:
                    dates = [parser.parse(cell, dayfirst=day_first, ignoretz=True) for cell in cells]
                except (ValueError, OverflowError):
                    continue
                if len(set(dates)) > 2:
                    falling += [place] * (dates == sorted(dates, reverse=True))
                    rising += [place] * (dates == sorted(dates))
    return falling[0] if falling and not rising else None
