"""Reads a network in Topaloglu's format."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onlineco.kit import SettingError

from .instances import MAX_CAPACITY, MAX_DEMAND_ENTRIES, MAX_PRODUCTS, MAX_RESOURCES, SLACK, Instance

_MAX_CHARACTERS = 100_000_000


class _Lines:
    def __init__(self, path: Path) -> None:
        self.path, self.number = path, 0
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
                text = file.read(_MAX_CHARACTERS + 1)
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise SettingError(
                f"file: cannot read {path}: {getattr(error, 'strerror', None) or error}"
            ) from None
        if len(text) > _MAX_CHARACTERS:
            raise SettingError(f"file: {path} is longer than the limit of {_MAX_CHARACTERS:,} characters")
        numbered = enumerate(map(str.strip, text.splitlines()), 1)
        self.rest: Iterator[tuple[int, str]] = (x for x in numbered if x[1] and not x[1].startswith("#"))

    def fault(self, what: str) -> SettingError:
        return SettingError(f"file: {self.path}, line {self.number}: {what}")

    def numbers(self, count: int, what: str) -> np.ndarray:
        self.number, line = next(self.rest, (self.number, ""))
        if not line:
            raise self.fault(f"the file ends here, before {what}")
        try:
            found = np.array(re.sub(r"[][]", " ", line).split(), dtype=np.float64)
        except ValueError:
            found = np.zeros(0)
        if len(found) != count or not (np.isfinite(found).all() and found.min() >= 0):
            raise self.fault(f"expected {what}, with nothing below 0, not {line[:60]!r}")
        return found

    def count(self, what: str, limit: int) -> int:
        (found,) = self.numbers(1, f"the number of {what}")
        if found % 1 or not 1 <= found <= limit:
            raise self.fault(f"the number of {what} must be a whole number from 1 to {limit:,}")
        return int(found)


def read(path: Path) -> Instance:
    """A trip takes its own leg if there is one, and otherwise the two through hub 0."""
    lines = _Lines(path)
    periods = lines.count("periods", 100_000)
    legs: dict[tuple[float, ...], int] = {}
    capacities = []
    for leg in range(lines.count("legs", MAX_RESOURCES)):
        *ends, capacity = lines.numbers(3, "a leg: from, to, capacity")
        if legs.setdefault(tuple(ends), leg) != leg or capacity % 1 or capacity > MAX_CAPACITY:
            raise lines.fault(f"a leg must be listed once, with a whole capacity of at most {MAX_CAPACITY:,}")
        capacities.append(int(capacity))
    count = lines.count("products", min(MAX_PRODUCTS, MAX_DEMAND_ENTRIES // periods))
    products: dict[tuple[float, ...], int] = {}
    fares, usage = np.zeros(count), np.zeros((count, len(legs)), dtype=np.int64)
    for product in range(count):
        start, end, kind, fares[product] = lines.numbers(4, "a product: from, to, class, fare")
        route = [(start, end)] if (start, end) in legs or 0 in (start, end) else [(start, 0), (0, end)]
        if products.setdefault((start, end, kind), product) != product or not all(
            leg in legs for leg in route
        ):
            raise lines.fault("a product must be listed once, and its legs must be among those above")
        usage[product, [legs[leg] for leg in route]] = 1
    demand = np.zeros((periods, count))
    for t in range(periods):
        found = lines.numbers(
            1 + 4 * count, f"period {t}, then [ from to class ] and a chance for each of {count} products"
        )
        entries = found[1:].reshape(count, 4)
        order = [products.get(tuple(key), -1) for key in entries[:, :3].tolist()]
        if found[0] != t or sorted(order) != list(range(count)):
            raise lines.fault(f"expected period {t}, with each product once")
        if entries[:, 3].sum() > 1 + SLACK:
            raise lines.fault(f"the chances add up to {entries[:, 3].sum():.6g}, more than 1")
        demand[t, order] = entries[:, 3]
    if more := next(lines.rest, None):
        lines.number, _ = more
        raise lines.fault(f"there is more here than the {periods} periods that the file announced")
    return Instance(np.array(capacities), fares, usage, demand)
