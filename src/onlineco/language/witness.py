"""In a replay, calls a user's function in Python too, on the compiled call's arguments and draws.

A call is compared if it takes an arm that is not yet confirmed, or if it fails. So Python has the last word
on every path: on what it gives, and on whether it is a mistake.
"""

import collections
import enum
import functools
import math
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import raise_first
from onlineco.compiler.recorder import stored
from onlineco.core.errors import Uncompilable, Unconfirmed, UserError
from onlineco.core.user_code import blame, place_of
from onlineco.core.watchdog import note_progress
from onlineco.language import flat, forms, intrinsics, library, packing
from onlineco.language.machine import Machine
from onlineco.language.sharing import SHARED_PARTS
from onlineco.language.things import Generator, Lazy
from onlineco.language.values import Marker, is_number
from onlineco.ops import Lanes, Symbolic
from onlineco.ops.arrays import tracer

_DRAWS = (
    "__call__", "chance", "integer", "categorical", "poisson", "binomial", "geometric", "uniform", "normal",
    "lognormal", "exponential", "gamma",
)  # fmt: skip
_TIMES = 8  # that a new arm is compared, since its first result might agree by chance
_TRIES = 20  # to get another result from the same input
_ROUGHLY = 1e-9


class Witness:
    """Of one traced call. `role` says whether it gives the "state", the "arrival" or an "outcome"."""

    def __init__(self, machine: Machine, function: Any, role: str | None) -> None:
        self.machine, self.function, self.role, self.replay = machine, function, role, machine.recorder.replay
        self.arms: set[int] = set()
        self.draws: list[Any] = []
        self.first_fault = machine.faults.first.value

    def begin(self, arguments: list[Any], named: dict[str, Any]) -> None:
        """It puts a draw of its own among them."""
        self.names, self.draw_at = list(named), None
        given = dict(enumerate(arguments)) | named
        for key in [key for key, x in given.items() if hasattr(x, "stream")]:
            self.draw_at, where = key, named if key in named else arguments
            where[key], given[key] = _TellingDraw(given[key], self), None  # type: ignore[index]
        self.keys, self.given_form = list(given), packing.form_of(tuple(given.values()))
        self.machine.recorder.tell(self._begun, *packing.leaves_of(self.given_form, tuple(given.values())))

    def meet(self, arm: int) -> None:
        self.machine.recorder.tell(functools.partial(self.arms.add, arm))

    def end(self, found: Any) -> Any:
        """It gives the result, which can still be read."""
        machine = self.machine
        found = intrinsics.listed(found) if isinstance(found, Generator | Lazy) else found
        shown = found
        if _is_a_count_and_a_function(found):
            shown = intrinsics.listed(Lazy(lambda: found[0], lambda k: machine.call(found[1], k), None))
        self.form = packing.form_of(shown)
        leaves, reached, machine.live = packing.leaves_of(self.form, shown), machine.live, True
        machine.recorder.tell(self._ended, self.first_fault, machine.faults.first.value, *leaves)
        machine.live = reached
        return found

    def _begun(self, *leaves: Any) -> None:
        self.arms.clear()
        self.draws.clear()
        self.given = [x[:] if type(x) is list else x for x in leaves] if self.role == "outcome" else leaves

    def _ended(self, earlier: int, code: int, *leaves: Any) -> None:
        faults = [fault for _, fault in self.machine.faults.possible.values()]
        fault = faults[code - 1].error if code else None
        if earlier or not isinstance(fault, Unconfirmed | None):
            raise_first(faults, code)
        note_progress()
        compared, flags = self.replay.compared, self.machine.lessons.arms.unconfirmed
        new = [arm for arm in self.arms if flags[arm] or 0 < compared[id(flags), arm] < _TIMES]
        if fault or new or compared[self.function] < self.replay.thorough:
            compared.update([self.function, *((id(flags), arm) for arm in new)])
            self._compare(fault or flat.read(self.form, iter(leaves)))
            flags[new] = 0
        self.replay.after_call()

    def _compare(self, wanted: Any) -> None:
        found, place = self._in_python(is_chained=True), place_of(self.function)
        if isinstance(found, Exception) or isinstance(wanted, Exception):
            is_same = False
        else:
            is_same = are_alike(found, wanted, _ROUGHLY * self.machine.is_rough)
        if is_same:
            self._keep(found, place)
            return
        if isinstance(wanted, Exception):
            if isinstance(found, Exception) and not isinstance(found, _OtherDraws):
                raise UserError(blame(found, place))
            raise Uncompilable(f"{wanted}, but only when compiled; write this in plainer Python")
        name = getattr(self.function, "__name__", "a rule")
        if len({_shown(self._in_python(is_chained=False)) for _ in range(_TRIES)}) > 1:
            raise UserError(
                f"{place}: `{name}` gave two results for the same input; "
                "keep no hidden state, and take all randomness from `draw`"
            )
        raise Uncompilable(
            f"{place}: `{name}` gives {_shown(found)} in Python, but {_shown(wanted)} when compiled; "
            "write the part that differs in plainer Python"
        )

    def _in_python(self, is_chained: bool) -> Any:
        """Its result, or its error. Where it can, it takes the very objects that Python's last calls gave."""
        given = dict(zip(self.keys, flat.read(self.given_form, iter(self.given))))
        for key, role in enumerate(("state", "arrival"), start=self.role != "outcome") if is_chained else ():
            latest = self.replay.latest.get(role, Marker.UNSET)
            if key in given and key != self.draw_at and are_alike(latest, given[key], 0):
                given[key] = latest
        draw = _RepeatingDraw(self.draws)
        given |= {} if self.draw_at is None else {self.draw_at: draw}
        named, token = {name: given.pop(name) for name in self.names}, tracer.set(None)
        try:
            with np.errstate(all="ignore"):
                found = self.function(*given.values(), **named)
                if _is_a_count_and_a_function(found):
                    found = list(map(found[1], range(found[0])))
                found = list(found) if isinstance(found, collections.abc.Iterator) else found
            return _OtherDraws("fewer draws") if draw.left else found
        except Exception as error:
            return error
        finally:
            tracer.reset(token)

    def _keep(self, found: Any, place: str) -> None:
        if self.role:
            role, own = ("state", found[0]) if self.role == "outcome" else (self.role, found)
            self.replay.latest[role] = own
            if role == "state" and _has_shared_parts(own, []):
                raise Uncompilable(f"{place}: {SHARED_PARTS}")


def _is_a_count_and_a_function(found: Any) -> bool:
    """As `candidates` may give."""
    return isinstance(found, tuple) and len(found) == 2 and is_number(found[0]) and callable(found[1])


def are_alike(own: Any, compiled: Any, slack: float) -> bool:
    are_arrays = isinstance(own, np.ndarray | ops.Array) and isinstance(compiled, np.ndarray | ops.Array)
    if own is compiled or (are_arrays and np.array_equal(stored(own), stored(compiled))):
        return True
    own, compiled = _opened(own), _opened(compiled)
    if isinstance(own, int | float) and isinstance(compiled, int | float):
        is_near = bool(slack) and math.isclose(own, compiled, rel_tol=slack, abs_tol=slack)
        return own == compiled or is_near or (own != own and compiled != compiled)
    if isinstance(own, dict) and isinstance(compiled, dict):
        compiled = {key: x for key, x in compiled.items() if x is not Marker.UNSET}
        return own.keys() == compiled.keys() and all(
            are_alike(x, compiled[key], slack) for key, x in own.items()
        )
    if isinstance(own, list) and isinstance(compiled, list):
        return len(own) == len(compiled) and all(are_alike(*pair, slack) for pair in zip(own, compiled))
    return type(own) is type(compiled) and bool(own == compiled)


def _opened(value: Any) -> Any:
    """One level of it, as a number, a list or a dictionary if it can be."""
    if isinstance(value, np.generic | np.ndarray | ops.Array):
        return np.asarray(stored(value)).tolist()
    if isinstance(value, int | float | str | enum.Enum | type | None) or callable(value):
        return value
    if isinstance(value, collections.OrderedDict):
        return list(value.items())
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return dict.fromkeys(value)
    if isinstance(value, tuple | list | range | collections.deque | Set | collections.abc.ValuesView):
        return list(value)
    return flat.fields_in(value) if hasattr(value, "__dict__") or hasattr(value, "__slots__") else value


def _shown(value: Any) -> str:
    text = f"{type(value).__name__} ({value})" if isinstance(value, Exception) else str(flat.as_json(value))
    return text if len(text) < 200 else f"{text[:200]}..."


def _has_shared_parts(value: Any, seen: list[Any]) -> bool:
    if isinstance(value, np.ndarray):
        seen.append(value)
        return any(isinstance(x, np.ndarray) and np.shares_memory(x, value) for x in seen[:-1])
    if not isinstance(parts := _opened(value), list | dict) or isinstance(
        value, ops.Array | range | frozenset
    ):
        return False
    if not forms.is_frozen(type(value)):
        if any(x is value for x in seen):
            return True
        seen.append(value)
    return any(_has_shared_parts(x, seen) for x in (parts.values() if isinstance(parts, dict) else parts))


class _OtherDraws(Exception):
    pass


class _Drawing:
    choice = library.choice

    def drawn(self, name: str, /, *parameters: Any, **named: Any) -> Any:
        raise NotImplementedError

    def mark(self, name: str, parameters: tuple[Any, ...], named: dict[str, Any]) -> Lanes:
        """It tells draws of one kind apart. Weights are left out, since they may be a table's row."""
        return sum((x for x in (*parameters, *named.values()) if is_number(x) and name != "categorical"), 0.0)


class _TellingDraw(_Drawing):
    def __init__(self, draw: Any, witness: Witness) -> None:
        self.draw, self.witness = draw, witness

    def __getattr__(self, name: str) -> Any:
        return getattr(self.draw, name)

    def outcome(self, name: str, drawn: Lanes) -> Lanes:
        return self.draw.outcome(name, drawn)

    def array(self, size: int, entry: Callable[[Any, Lanes], Lanes] = lambda draw, i: draw()) -> Any:
        return self.draw.array(size, lambda draw, i: entry(_TellingDraw(draw, self.witness), i))

    def drawn(self, name: str, /, *parameters: Any, **named: Any) -> Symbolic:
        found = getattr(self.draw, name)(*parameters, **named)
        mark = self.mark(name, parameters, named)
        tracer.get().tell(lambda *told: self.witness.draws.append((name, *told)), mark, found)
        return found


class _RepeatingDraw(_Drawing):
    def __init__(self, draws: list[tuple[str, float, Any]]) -> None:
        self.left = collections.deque(draws)

    def outcome(self, name: str, drawn: Any) -> Any:
        return drawn

    def array(self, size: int, entry: Callable[[Any, int], Any] = lambda draw, i: draw()) -> Any:
        return ops.Array(np.array([entry(self, i) for i in range(size)]))

    def drawn(self, name: str, /, *parameters: Any, **named: Any) -> Any:
        kind, mark, found = self.left.popleft() if self.left else ("", 0.0, None)
        if kind != name or not are_alike(self.mark(name, parameters, named), mark, _ROUGHLY):
            raise _OtherDraws("another draw")
        return found


def _drawing(name: str) -> Callable[..., Any]:
    def method(draw: _Drawing, *parameters: Any, **named: Any) -> Any:
        return draw.drawn(name, *parameters, **named)

    method.__name__ = name
    return method


for _name in _DRAWS:
    setattr(_Drawing, _name, _drawing(_name))
