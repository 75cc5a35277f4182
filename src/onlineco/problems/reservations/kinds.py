"""Kinds of room, the upgrades between them, and the pools of rooms that those make.

A kind's *pool* is its own rooms and those of its upgrades. The requests that can go nowhere else compete
for it, so a room is worth as much as the scarcest pool that it belongs to.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onlineco.kit import SettingError, UserError, amount_scale, check_number, in_units

OTHER = "other"  # the kind that takes every label without a capacity of its own
_MOST_KINDS = 12
_NAME = re.compile(r'\w[^.,"\r\n]*')  # so that it stays one piece of text, in a dotted key and in CSV
_ANSWERS = ("accept", "reject", "nobody", "cancelled", "skipped", "error")  # that `onlineco decide` prints


class Kinds:
    """Kinds are numbered in the order of `capacity`. A plain number makes one kind, without a name."""

    def __init__(self, capacity: Any, upgrades: Any) -> None:
        named = capacity if isinstance(capacity, Mapping) else {}
        self.names, self.capacities = [str(name) for name in named], list(named.values()) or [capacity]
        self._places = {_spelt(name): place for place, name in enumerate(self.names)}
        self._check()
        self.count, self.total = len(self.capacities), math.fsum(self.capacities)
        self.choices = self._choices(upgrades)  # for each kind, those that may serve it, in the order tried
        self.pool_sizes = self.pooled(self.capacities)
        # The pools in which each kind's requests count as demand, and the same as flags [pool, kind].
        self.confined_to = [
            [pool for pool, rooms in enumerate(self.choices) if set(own) <= set(rooms)]
            for own in self.choices
        ]
        self.is_confined = np.array([[pool in own for own in self.confined_to] for pool in self.all])
        # [kind, rank of the choice, pool]. Earlier choices count too, or a kind that fills would get cheaper.
        self.priced_in = [
            [[float(bool(set(own[: rank + 1]) & set(rooms))) for rooms in self.choices] for rank in self.all]
            for own in self.choices
        ]

    @property
    def all(self) -> range:
        return range(self.count)

    def pooled(self, amounts: Sequence[Any]) -> list[Any]:
        """From an amount for each kind to one for each pool."""
        return [sum(amounts[kind] for kind in rooms) for rooms in self.choices]

    def number_of(self, label: str) -> int:
        found = self._places.get(_spelt(label), self._places.get(OTHER)) if label else None
        if found is None:
            advice = f"; a kind named {OTHER} would take all the rest" if label else ""
            raise UserError(
                f"kind is {repr(label[:40]) if label else 'empty'}, "
                f"but env.capacity has {', '.join(self.names)}{advice}"
            )
        return found

    def answer(self, given: int) -> bool | str:
        """What `decide` returns for the kind that was given, or for −1."""
        return self.names[given] if self.names and given >= 0 else given >= 0

    def given(self, answer: Any) -> int:
        """The inverse of `answer`."""
        if isinstance(answer, bool):
            return answer - 1
        if not (self.names and isinstance(answer, str)):
            kinds = f", or one of {', '.join(self.names)}" if self.names else ""
            raise UserError(f"a decision is to accept (True) or to reject (False){kinds}, not {answer!r:.60}")
        return self.number_of(answer)

    def _check(self) -> None:
        for key, capacity in zip([f"capacity.{x}" for x in self.names] or ["capacity"], self.capacities):
            check_number(key, capacity, 1e-12, 1e15)
        if len(self.names) > _MOST_KINDS:
            raise SettingError(f"capacity has {len(self.names)} kinds; the limit is {_MOST_KINDS}")
        if len(self._places) < len(self.names):
            raise SettingError("capacity has two kinds whose names differ only in case")
        for name in self.names:
            if _spelt(name) in _ANSWERS or not _NAME.fullmatch(name):
                raise SettingError(
                    f"capacity cannot have a kind named {name!r}. A name begins with a letter or a digit, "
                    f"has no full stop, comma or quotation mark, and is none of {', '.join(_ANSWERS)}"
                )

    def _choices(self, upgrades: Any) -> list[list[int]]:
        if upgrades and not self.names:
            raise SettingError("upgrades needs a capacity for each kind, as in capacity={single:8,double:5}")
        if isinstance(upgrades, list | tuple):
            upgrades = {name: upgrades[place + 1 :] for place, name in enumerate(upgrades)}
        if not isinstance(upgrades, Mapping | None):
            raise SettingError("upgrades must list kinds from the plainest up, or map each to its upgrades")
        found = [[kind] for kind in self.all]
        for name, better in (upgrades or {}).items():
            listed = [name, *(better if isinstance(better, list | tuple) else [better])]
            found[self._listed(name)] = list(dict.fromkeys(map(self._listed, listed)))
        return found

    def _listed(self, name: Any) -> int:
        if _spelt(str(name)) not in self._places:
            raise SettingError(f"upgrades has {name!r}, but capacity has only {', '.join(self.names)}")
        return self._places[_spelt(str(name))]


def _spelt(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def fits(fullest: Any, wanted: Any, room: Any) -> Any:
    """Whether a request fits, given the most that is in use in any of its periods. All are in `Units`.

    For overbooking, the first two count only the guests who are expected to come.
    """
    return fullest + wanted <= room


class Units:
    """Amounts as whole numbers, so that they add up as exact decimals do. `rooms` has each kind's."""

    def __init__(self, capacities: Sequence[float], are_whole: bool = False) -> None:
        self.scale = 1.0 if are_whole else amount_scale(math.fsum(capacities))
        self.rooms = [float(in_units(capacity, self.scale, "down")) for capacity in capacities]

    def of(self, quantity: Any) -> Any:
        return in_units(quantity, self.scale, "up")
