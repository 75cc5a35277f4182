"""Answers, cancels and keeps the state, for both Python and the command. What it refuses changes nothing."""

import copy
import functools
import json
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple
from uuid import UUID

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import Checked, UserError, check_integer, validated
from onlineco.core.rng import MAX_SEED
from onlineco.language.flat import as_json
from onlineco.policies.descriptions import describe, plain
from onlineco.policies.saved import SavedPolicy, Watch
from onlineco.serving.compiled_steps import CompiledSteps
from onlineco.serving.inputs import InputChecker
from onlineco.serving.interpreted_steps import InterpretedSteps
from onlineco.serving.ledger import EpisodeLedger
from onlineco.tables.dates import LOCAL
from onlineco.tables.numbers import without_decimals

_OPTIONAL_KEYS = ("belongs_to", "by_id", "episodes_ended", "utc_offset")
_LONGEST_OFFSET = 86_399  # seconds
UNDECIDED: Any = object()  # since None is a decision


class Answer(NamedTuple):
    decision: Any
    price: float | None = None
    is_repeat: bool = False


class Change(NamedTuple):
    """Of the state: keys with new values, and keys whose dictionaries have some new entries."""

    replaced: dict[str, Any]
    updated: dict[str, dict[str, Any]]


class Desk:
    """`data` holds the `data.*` settings."""

    def __init__(self, saved: SavedPolicy, task: Task, seed: int | None, data: Mapping[str, Any]) -> None:
        self.task, self.seed, self.name = task, seed, type(saved.problem).__name__
        trained, own = describe(saved.task.problem), describe(task.problem)
        self.changed_fields = {key: x for key, x in own.items() if trained.get(key) != x}
        self.inputs, self.watch = InputChecker(task, saved.reading, data), Watch(task.inputs, saved.ranges)
        if task.is_environment:
            raise UserError(f"a policy for {task.name} decides in Python, as in policy.decide(observation)")
        if task.is_endless:
            self.ledger: EpisodeLedger = task.table.ledger(saved.view(task))  # type: ignore[attr-defined]
        else:
            kind: Any = InterpretedSteps if task.obstacle else CompiledSteps
            basis, theta = saved.on(task)
            steps = kind(task, basis.policy(theta), seed)
            self.ledger = EpisodeLedger(task, steps, bool(data.get("group")))
        self.requests, self.decided, self.episodes_ended = Requests(), 0, 0
        self.last_key: str | None = None
        self.last: str | None = None  # the last answer, in words
        self.group: Any = None  # the label of the one that is under way, in a stream
        self.unstored: Literal["part", "all", None] = None  # what has changed, for a state file
        self._rewind()

    def reset(self) -> None:
        self.ledger.reset()
        self.episodes_ended += 1
        self.unstored = "all"

    def decide(
        self,
        values: tuple[Any, ...],
        named: dict[str, Any],
        key: str | None = None,
        with_price: bool = False,
        begins: bool = False,
        made: Any = UNDECIDED,
    ) -> Answer:
        """With `begins`, it is the first request of an episode. A decision may be `made` already."""
        step = named.pop(self.task.inputs.step_input or "", None)
        settled, ledger = self.inputs.settled, self.ledger
        before = ledger.state if begins else None
        try:
            checked = self.inputs.checked(values, named)
            if key is not None and (earlier := self.requests.earlier(key, checked, step)):
                _check_same(key, made, earlier["answer"])
                return Answer(
                    self._restored(earlier["answer"]),
                    earlier["price"] and float(earlier["price"]),
                    is_repeat=True,
                )
            if begins:
                ledger.reset()
            ends_one = begins or ledger.is_over
            price = ledger.price(checked) if with_price else None
            uniform = None if self.seed is None else self.random.random()
            is_open = made is UNDECIDED
            decision = (
                ledger.decide(checked, uniform, step) if is_open else ledger.record(checked, made, step)
            )
        except UserError:
            self.inputs.settled = settled
            self._rewind()
            if before:
                ledger.assign(before)
            raise
        self.decided += 1
        self.episodes_ended += ends_one
        self.last_key, self.last, self.unstored = key, str(as_json(decision)), "part"
        if key is not None:
            self.requests.by_id[key] = {
                "request": as_request(checked, step),
                "answer": as_json(decision),
                "price": None if price is None else repr(price),
                "holds": ledger.receipt(decision),
                "episode": self.episodes_ended,
            }
        self.watch.look_at(checked)
        self.inputs.look_at_labels()
        return Answer(decision, price)

    def _restored(self, answer: Any) -> Any:
        """From its JSON."""
        listing = self.task.choices.listing
        if listing and not self.task.inputs.has_own("answer") and answer is not None:
            return listing.value(listing.action(answer))
        return answer

    def price(self, values: tuple[Any, ...], named: dict[str, Any]) -> float:
        settled = self.inputs.settled
        try:
            return self.ledger.price(self.inputs.checked(values, named))
        finally:
            self.inputs.settled = settled

    def cancel(self, key: str) -> bool:
        record = self.requests.known(key)
        if record["holds"] is None or record["episode"] != self.episodes_ended:
            return False
        self.ledger.give_back(record["holds"])
        record["holds"], self.last_key, self.last, self.unstored = None, key, "cancelled", "part"
        return True

    def report(self, outcomes: Mapping[str, Any]) -> None:
        self.ledger.report(self.ledger.checked_outcomes(outcomes))
        self.last, self.unstored = "noted", "part"

    def take_back(self, decision: Any) -> None:
        """Cancels the last decision, which had no id."""
        if (holds := self.ledger.receipt(decision)) is not None:
            self.ledger.give_back(holds)

    @property
    def state(self) -> dict[str, Any]:
        return self.ledger.state | self._counters | {"belongs_to": self._terms, "by_id": self.requests.copy()}

    @functools.cached_property
    def needed_keys(self) -> list[str]:
        """Of a stored state."""
        return [key for key in self.state if key not in (*_OPTIONAL_KEYS, *self.ledger.optional_keys)]

    def assign(self, changes: Any) -> None:
        if not isinstance(changes, Mapping):
            raise UserError(f"a policy's state must be a dictionary, not {changes!r:.60}")
        known = [*self.ledger.state, *self._counters, "belongs_to", "by_id"]
        if unknown := changes.keys() - set(known):
            raise UserError(f"a policy's state has {', '.join(known)}, but no {min(map(str, unknown))}")
        new = copy.deepcopy(dict(changes))
        self._check_terms(new.pop("belongs_to", None))
        counters = {key: new.pop(key, value) for key, value in self._counters.items()}
        for key in ("decided", "episodes_ended"):
            check_integer(key, counters[key], 0, MAX_SEED)
        if (offset := counters.get("utc_offset")) not in (None, LOCAL):
            check_integer("utc_offset, in seconds,", offset, -_LONGEST_OFFSET, _LONGEST_OFFSET)
        requests = Requests(new.pop("by_id")) if "by_id" in new else self.requests
        self.ledger.assign(new)
        self.requests, self.unstored = requests, "all"
        self._count_from(counters)

    def take_in(self, change: Change) -> None:
        """The `last_change` of a desk in another process."""
        new = change.replaced | change.updated
        self.requests.by_id |= new.pop("by_id", {})
        counters = {key: new.pop(key) for key in self._counters}
        self.ledger.take_in(new)
        self._count_from(counters)

    def _count_from(self, counters: Mapping[str, Any]) -> None:
        self.decided, self.episodes_ended = int(counters["decided"]), int(counters["episodes_ended"])
        self.inputs.clock.setting, self.last_key = counters.get("utc_offset"), None
        self._rewind()

    def last_change(self) -> Change:
        """What the last decision, cancellation or report did. Its size does not grow with a calendar."""
        replaced, updated = self.ledger.last_change()
        if self.last_key is not None:
            updated = updated | {"by_id": {self.last_key: self.requests.by_id[self.last_key]}}
        return Change(replaced | self._counters, updated)

    @property
    def _counters(self) -> dict[str, Any]:
        found: dict[str, Any] = {"decided": self.decided, "episodes_ended": self.episodes_ended}
        if self.task.inputs.time_inputs and not self.inputs.clock.by_date:
            found["utc_offset"] = self.inputs.clock.setting
        return found

    @property
    def _terms(self) -> dict[str, Any]:
        return {"problem": self.name} | copy.deepcopy(self.ledger.terms)

    def _check_terms(self, given: Any) -> None:
        if not isinstance(given, dict | None):
            raise UserError(f"belongs_to must be a dictionary, not {given!r:.60}")
        for key, own in self._terms.items():
            if given and given.get(key, own) != own:
                raise UserError(
                    f"this state is for {key} = {given[key]!s:.80}, but the policy has {own!s:.80}; "
                    "to go on, make its numbers fit and remove its belongs_to"
                )

    def _rewind(self) -> None:
        """To one random number for each decision so far."""
        self.random = np.random.Generator(np.random.PCG64(self.seed or 0).advance(self.decided))


def _check_same(key: str, made: Any, answer: Any) -> None:
    if made is not UNDECIDED and not (answer == as_json(made) or (made is True and isinstance(answer, str))):
        raise UserError(
            f"the id {key} has the answer {answer!r} already; to overrule that, cancel it and record "
            "the other decision under a new id"
        )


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
            raise UserError(
                f"the id {key} belongs to an earlier request with other inputs; give each request its own"
            )
        return record

    def known(self, key: str) -> dict[str, Any]:
        if key not in self.by_id:
            raise UserError(f"no request had the id {key}")
        return self.by_id[key]

    def copy(self) -> dict[str, Any]:
        return json.loads(json.dumps(self.by_id))  # which is far quicker than `deepcopy`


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
