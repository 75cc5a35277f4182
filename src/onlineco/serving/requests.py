"""The requests that came with an id, so that each gets one answer and can be cancelled."""

import copy
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any
from uuid import UUID

from onlineco.core.errors import UserError
from onlineco.core.validation import Checked, validated
from onlineco.data.labels import without_decimals
from onlineco.serving.descriptions import plain


class IdInUse(UserError):
    """By a request with other inputs."""


class _Record(Checked):
    request: list[Any]
    answer: Any
    price: str | None = None
    holds: Any  # the ledger's receipt, or None
    episode: int


class Requests:
    """`by_id` is plain JSON, with a `_Record` for each."""

    def __init__(self, by_id: Any = None) -> None:
        if not isinstance(by_id, dict | None):
            raise UserError(f"by_id must be a dictionary, not {by_id!r:.60}")
        self.by_id: dict[str, dict[str, Any]] = {}
        for key, record in (by_id or {}).items():
            own = (
                key if key_of(key) in (by_id or {}) else key_of(key)
            )  # format 2 could hold both "17" and "17.0"
            self.by_id[own] = validated(_Record, record, "by_id", str(key)).nested()

    def earlier(self, key: str, values: Sequence[float], step: Any) -> dict[str, Any] | None:
        record = self.by_id.get(key)
        if record and record["request"] != as_request(values, step):
            raise IdInUse(f"the id {key} belongs to an earlier request with other inputs")
        return record

    def known(self, key: str) -> dict[str, Any]:
        if key not in self.by_id:
            raise UserError(f"no request had the id {key}")
        return self.by_id[key]

    def copy(self) -> dict[str, Any]:
        return copy.deepcopy(self.by_id)


def as_request(values: Sequence[float], step: Any) -> list[Any]:
    """An arrival's inputs and then any step, as plain JSON."""
    found = [None if math.isnan(x) else x for x in values]
    return found if step is None else [*found, plain(step)]


def key_of(given: Any) -> str:
    """17, "17" and "17.0" are one id, since a stream and a spreadsheet cannot tell them apart."""
    if isinstance(given, str | UUID) and (text := str(given).strip()):
        return without_decimals(text)
    if isinstance(given, Real) and not isinstance(given, bool) and given % 1 == 0:
        return str(int(given))  # type: ignore[call-overload]
    raise UserError(f"id must be a whole number or a text, not {given!r:.60}")
