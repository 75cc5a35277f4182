"""A problem's own ledger needs only `decide`, `price` and `state`. This supplies what else it may have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onlineco.adapter.signatures import takes
from onlineco.core.errors import UserError


class OwnLedger:
    is_over = False  # it never starts anew by itself

    def __init__(self, empty: Callable[[], Any]) -> None:
        self.empty, self.ledger = empty, empty()
        self.outcomes: dict[str, str] = {}
        self.terms: dict[str, Any] = getattr(self.ledger, "terms", {})
        self.optional_keys: tuple[str, ...] = getattr(self.ledger, "optional_keys", ())

    def reset(self) -> None:
        self.ledger = self.empty()

    def decide(self, values: tuple[float, ...], uniform: float | None, step: Any = None) -> Any:
        return self.ledger.decide(values, uniform)

    def record(self, values: tuple[float, ...], answer: Any, step: Any = None) -> Any:
        if not hasattr(self.ledger, "record"):
            raise UserError("to take over a decision, this problem's ledger needs `record`")
        return self.ledger.record(values, answer)

    def price(self, values: tuple[float, ...]) -> float:
        return self.ledger.price(values)

    def receipt(self, answer: Any) -> Any:
        if answer is None or answer is False:
            return None
        return getattr(self.ledger, "receipt", True)

    def give_back(self, receipt: Any) -> None:
        if not hasattr(self.ledger, "give_back"):
            raise UserError("to cancel, this problem's ledger needs `receipt` and `give_back`")
        self.ledger.give_back(receipt)

    def price_list(self, today: float | None, labels: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
        """`labels` are those of some usual requests."""
        if not hasattr(self.ledger, "price_list"):
            raise UserError("to list the coming prices, this problem's ledger needs `price_list`")
        listing = self.ledger.price_list
        return listing(today, labels) if takes(listing, "labels") else listing(today)

    def checked_outcomes(self, outcomes: Mapping[str, Any]) -> dict[str, Any]:
        raise UserError("this problem has no outcomes to report")

    def report(self, outcomes: Mapping[str, Any]) -> None:
        self.checked_outcomes(outcomes)

    @property
    def state(self) -> dict[str, Any]:
        return self.ledger.state

    def assign(self, changes: Mapping[str, Any]) -> None:
        self.ledger.state = self.state | dict(changes)

    def last_change(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.ledger.last_change() if hasattr(self.ledger, "last_change") else (self.state, {})
