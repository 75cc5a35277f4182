"""The instances of a Gymnasium environment that episodes are played on.

Copies serve only once they have passed a trial against the original. Otherwise that one plays every episode,
one after another and on its own random numbers, just as in its owner's loop.
"""

import collections
import contextlib
import copy
import hashlib
import itertools
import random
import time
import tracemalloc
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from onlineco.contract.interpreter import global_generators
from onlineco.contract.spaces import actions_in, described_actions, mask_of
from onlineco.core.user_code import is_users

MOST_COPIES = 64
_MOST_BYTES = 2**28  # of all the copies in a process
_STEPS, _FEWEST_STEPS, _SECONDS = 200, 10, 0.2  # of each play in the trial
_DEEPEST = 6


class Trial(NamedTuple):
    most: int  # instances at once
    reason: str  # why there are not more
    uses_globals: bool  # whether it draws from `random`, or from NumPy's global generator
    takes_generator: bool  # whether each step may get a new `np_random`, which keeps twins in step
    steps: int
    record: tuple[list[str], str] | None  # of a play that it repeats


class Copies:
    """`given` is an environment, or a function that makes one."""

    def __init__(
        self, given: Any, trial: Trial | None = None, specs: Mapping[str, Any] | None = None
    ) -> None:
        self.given, self._trial = given, trial
        self.is_borrowed = not isinstance(given, type) and hasattr(given, "action_space")
        self.owned: list[Any] = []
        self.idle: list[Any] = []
        self.lent: dict[int, Any] = {}
        weakref.finalize(self, _close, self.owned)
        for name, spec in (specs or {}).items():
            gymnasium.registry.setdefault(name, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes its own, perhaps from an id that only this one has registered."""
        return Copies, (self.given, self._trial, None if self.is_borrowed else _registered())

    @property
    def original(self) -> Any:
        if self.is_borrowed:
            return self.given
        if not self.owned:
            self.idle.append(self._made())
        return self.owned[0]

    @property
    def trial(self) -> Trial:
        if self._trial is None:
            with _own_globals():
                self._trial = self._tried()
        return self._trial

    def take(self) -> Any:
        """At most `trial.most` episodes go on at once, so one that began before those has been given up."""
        if self.trial.most == 1:
            return self.original
        if self.idle:
            found = self.idle.pop()
        else:
            found = self._made() if len(self.lent) < self.trial.most else self.lent.pop(next(iter(self.lent)))
        self.lent[id(found)] = found
        return found

    def give_back(self, environment: Any) -> None:
        if self.lent.pop(id(environment), None):
            self.idle.append(environment)

    def close(self) -> None:
        """All that were made here. Others are made if need be."""
        _close(self.owned)
        self.idle, self.lent = [], {}

    def is_like(self, make: Callable[[], Any]) -> bool:
        trial = self.trial
        with _own_globals(), contextlib.closing(make()) as other:
            return (list(_play(other, 0, trial.steps)), _memory(other)) == trial.record

    def _made(self) -> Any:
        self.owned.append(copy.deepcopy(self.given) if self.is_borrowed else self.given())
        return self.owned[-1]

    def _tried(self) -> Trial:
        original, before, deadline, steps = (
            self.original,
            repr(global_generators()),
            time.time() + _SECONDS,
            0,
        )
        for _ in _play(original, 1, _STEPS, seeds_globals=False):
            if (steps := steps + 1) >= _FEWEST_STEPS and time.time() > deadline:
                break
        uses_globals = repr(global_generators()) != before
        first, record, again = ((list(_play(original, 0, steps)), _memory(original)) for _ in range(3))
        if first[0] != record[0] or record != again:
            reason = "`reset` does not take it back to where its seed began"
            return Trial(1, reason, uses_globals, False, steps, None)
        most, reason = self._copies_that_pass(steps, record)
        if most == 1:
            _close(self.owned, but=original)
        return Trial(most, reason, uses_globals, most > 1 and _follows_its_seed(original), steps, record)

    def _copies_that_pass(self, steps: int, record: tuple[list[str], str]) -> tuple[int, str]:
        original = self.original
        try:
            one, size = _measured(self._made)
        except Exception as error:
            return 1, f"it cannot be copied ({error})"
        if one.unwrapped is original.unwrapped:
            self.given, self.is_borrowed = original, True
            self.owned.clear()
            return 1, "the function gives the same one each time"
        most = min(2 ** (_MOST_BYTES // max(size, 1)).bit_length() // 2, MOST_COPIES)
        reason = f"each copy takes {size / 1e6:,.0f} MB" * (most < MOST_COPIES)
        if most <= 2:
            return 1, reason
        other = self._made()
        with contextlib.suppress(Exception):  # a copy may lack what the original was given
            side_by_side = [own for own, _ in zip(_play(one, 0, steps), _play(other, 1, steps))]
            if side_by_side == record[0] and not (self.is_borrowed and _memory(one) != record[1]):
                self.idle += [one, other]
                return most, reason
        return 1, "copies that play side by side do not do what it does"


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def layers_of(environment: Any) -> Iterator[Any]:
    yield environment
    if isinstance(environment, gymnasium.Wrapper):
        yield from layers_of(environment.env)


@contextlib.contextmanager
def _own_globals() -> Iterator[None]:
    before = global_generators()
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _play(environment: Any, seed: int, steps: int, seeds_globals: bool = True) -> Iterator[str]:
    """Its owner's loop, with random actions. It gives a digest of each result."""
    actions = actions_in(described_actions(environment.action_space))
    luck, is_over = random.Random(seed), True
    for _ in range(steps):
        key = luck.getrandbits(31)
        if seeds_globals:
            seed_globals(key)
        if is_over:
            (observation, info), reward, is_over = environment.reset(seed=key), 0, False
        else:
            drawn = actions.drawn(mask_of(environment, observation, info), luck)
            observation, reward, *ends, info = environment.step(actions.at(drawn))
            is_over = any(ends)
        yield _digest([observation, reward, is_over])


def _follows_its_seed(environment: Any) -> bool:
    """Whether its `np_random` is Gymnasium's, and not of another kind or set to a seed of its own."""
    states = set()
    for seed in (0, 1):
        environment.reset(seed=seed)
        states.add(_digest(environment.unwrapped.np_random))
    return type(environment.unwrapped.np_random) is np.random.Generator and len(states) > 1


def _memory(environment: Any) -> str:
    """A library's wrappers may keep counts that change nothing, and are judged by the play alone."""
    own = (x for x in layers_of(environment) if x is x.unwrapped or is_users(type(x).__module__, ""))
    return _digest([{name: x for name, x in vars(each).items() if name != "env"} for each in own])


def _digest(value: Any) -> str:
    found, seen = hashlib.sha256(), set()

    def add(x: Any, depth: int) -> None:
        if isinstance(x, np.ndarray) and x.dtype != object:
            found.update(np.ascontiguousarray(x).data)
        elif isinstance(x, int | float | str | np.generic | None):
            found.update(f"{x},".encode())
        elif isinstance(x, np.random.Generator):
            add(x.bit_generator.state, 0)
        elif isinstance(x, random.Random | np.random.RandomState):
            found.update(str(x.__getstate__()).encode())
        elif isinstance(x, itertools.count | set):
            add(len(x) if isinstance(x, set) else repr(x), 0)
        elif depth < _DEEPEST and isinstance(x, Mapping | list | tuple | collections.deque):
            for entry in x.values() if isinstance(x, Mapping) else x:
                add(entry, depth + 1)
        elif is_users(type(x).__module__, "") and not isinstance(x, gymnasium.Env) and id(x) not in seen:
            seen.add(id(x))
            add(getattr(x, "__dict__", None), depth + 1)

    add(value, 0)
    return found.hexdigest()


def _measured(make: Callable[[], Any]) -> tuple[Any, int]:
    """With its bytes, as far as Python and NumPy hold them."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        before = tracemalloc.get_traced_memory()[0]
        return make(), tracemalloc.get_traced_memory()[0] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _registered() -> dict[str, Any]:
    """What others than Gymnasium have registered. A user's classes go along, and not just their names."""
    found: dict[str, Any] = {}
    for name, spec in gymnasium.registry.items():
        module = str(getattr(spec.entry_point, "__module__", spec.entry_point)).partition(":")[0]
        if not module.startswith(("gymnasium.", "onlineco.")):
            found[name] = copy.copy(spec)
            if isinstance(spec.entry_point, str) and is_users(module, ""):
                found[name].entry_point = gymnasium.envs.registration.load_env_creator(spec.entry_point)
    return found


def _close(environments: list[Any], but: Any = None) -> None:
    closing, environments[:] = (
        [x for x in environments if x is not but],
        [x for x in environments if x is but],
    )
    for each in closing:
        each.close()
