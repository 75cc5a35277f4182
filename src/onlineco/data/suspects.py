"""What makes a well-formed table something other than a list of arrivals: totals, and time running
backwards.
"""

from collections.abc import Mapping

import numpy as np

from onlineco.data.clock import Clock
from onlineco.data.dates import DateReader
from onlineco.data.numbers import BadCell

TOTAL = r"(?i)\b((sub|grand|sous)?totale?s?|sum|(zwischen|gesamt)?summe|gesamt|totaal|somme|suma)\b"
_FEWEST_SUMMED = 5  # in a shorter table, a row can be the sum of the others by chance


def find_total(values: np.ndarray, suspects: dict[int, bool]) -> tuple[int, int, str] | None:
    """The row and the column of a total, and what it sums."""
    marked = sorted(suspects)
    plain = values.copy() if marked else values[:0]
    plain[marked] = 0
    sums = np.vstack([0 * values[:1], plain.cumsum(axis=0)])
    found = []
    for before, row, after in zip([-1, *marked], marked, [*marked[1:], len(values)]):
        for start, stop, what in (
            (before + 1, row, "rows above"),
            (row + 1, after, "rows below"),
            (0, len(values), "other rows"),
        ):
            equal = np.isclose(sums[stop] - sums[start], values[row], 1e-3, 0) & (values[row] != 0)
            count = stop - start - (len(marked) if what == "other rows" else 0)
            if suspects[row]:
                is_total = equal.any() if count >= _FEWEST_SUMMED else equal.all() and count > 1
            else:
                is_total = equal.all() and count > 2 and what == "rows above"
            if is_total:
                found.append((row, int(equal.argmax()), what))
                break
    # A customer may be called Total too. Then only a few of those rows are sums, by chance.
    if found and 2 * len(found) >= sum(suspects.values()):
        return found[0]
    for row, what in ((len(values) - 1, "rows above"), (0, "rows below")):
        equal = np.isclose(values.sum(axis=0) - values[row], values[row], 1e-4, 0)
        if (equal := equal & (np.count_nonzero(values, axis=0) > _FEWEST_SUMMED)).any():
            return row, int(equal.argmax()), what
    return None


def newest_first(samples: Mapping[int, list[str]]) -> int | None:
    """A column whose dates only fall, if no column's only rise, whichever of day and month comes first."""
    falling, rising = [], []
    for place, cells in samples.items():
        (reader := DateReader()).learn_order(cells)
        for order in reader.orders:
            try:
                times = list(map(Clock(by_date=False).seconds, map(DateReader([order]).moment, cells)))
            except BadCell:
                continue
            if len(set(times)) > 2:
                if times == sorted(times, reverse=True):
                    falling.append(place)
                elif times == sorted(times):
                    rising.append(place)
    return falling[0] if falling and not rising else None
