"""Decides real arrivals, one at a time."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import OnNumPy, leaves
from onlineco.contract.draws import Draw
from onlineco.contract.problem import Problem
from onlineco.contract.stepping import Stepper
from onlineco.core.errors import UserError, check_integer
from onlineco.core.options import by_option
from onlineco.core.rng import MAX_SEED, Key, Purpose, starting_words
from onlineco.core.rules import Rule, Values, as_index
from onlineco.ops import Lanes
from onlineco.serving.descriptions import plain
from onlineco.serving.saved import SavedPolicy


@dataclass(frozen=True)
class Eligible(Rule):
    """`rule`, but declining what can do no good: an item that does not fit, a candidate who is no record."""

    problem: Problem
    rule: Rule

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        _, *chances = self.rule.chances(t, state, arrival)
        allowed = by_option(self.problem.eligible, len(chances), t, state, arrival)
        kept = [ops.where(allowed(k), chance, 0.0) for k, chance in enumerate(chances)]
        return 1 - sum(kept), *kept


def deployed(problem: Problem, rule: Rule, sampled: bool = False) -> Rule:
    played = rule if sampled else rule.likeliest()
    return played if rule.is_constrained else Eligible(problem, played)


class Decider:
    """Keeps track of the episode as it goes."""

    def __init__(self, saved: SavedPolicy, seed: int | None = None, problem: Problem | None = None) -> None:
        self.problem, self._saved = problem or saved.problem, saved
        self._basis, self.theta = saved.on(self.problem)
        learned = self._basis.policy(self.theta)
        self._stepper = Stepper(self.problem, deployed(self.problem, learned, sampled=True))
        self._dynamics = dynamics = self._stepper.dynamics
        self._flags, rule = (
            dynamics.flag_inputs(),
            dynamics.obeying(deployed(self.problem, learned, seed is not None)),
        )

        def decide(t: Lanes, words: Values, state: Values, arrival: Values, uniform: Lanes) -> Values:
            draw, at = Draw(words), (t, dynamics.as_state(state), dynamics.as_arrival(arrival))
            taken = rule.choose(*at, uniform)
            after, _, done = dynamics.act(*at, taken, draw)
            return draw.words, after, done, as_index(taken)

        self._decide = OnNumPy(decide)
        self._seed, self._decided = seed or 0, 0
        self._random = np.random.default_rng(self._seed)
        self._words = starting_words(Key(self._seed & MAX_SEED, Purpose.SCORING), 0, 0, 0)
        self.reset()

    def reset(self) -> None:
        """Start a new episode. After n arrivals, this happens by itself."""
        self._words, self._state = self._stepper.start(self._words)
        self._step, self._ended, self._memory = 0, False, None

    def decide(self, *values: Any, **named: Any) -> bool | int | None:
        """Whether to accept or, with several options, the index of the one to take (None for nobody).

        Give the arrival by position or by name: `decide(size=12, value=5200)`. Once the episode has
        ended, the rest of its n arrivals are declined.
        """
        step = named.pop(self.problem.step_input or "", None)
        checked, earliest = self._check(values, named), self._step % self.problem.n
        if step is not None:
            step = int(step) if isinstance(step, float) and step.is_integer() else step
            check_integer(str(self.problem.step_input), step, earliest, self.problem.n - 1)
        is_over = self._step == self.problem.n
        memory, arrival = self.problem.perceive(None if is_over else self._memory, checked)  # it may refuse
        if is_over:
            self.reset()
        self._step, option = earliest if step is None else step, -1
        if not self._ended:
            found = self._decide(self._step, self._words, self._state, tuple(arrival), self._random.random())
            self._words, self._state, self._ended, option = found
            self._decided += 1
        self._step += 1
        self._memory, answer = self.problem.answer(memory, arrival, int(option))
        return answer

    def chances(self, t: Any, state: Any, arrival: Any) -> np.ndarray:
        """[..., actions]: the chance to decline, then that of each option, at step `t` from 0.

        The state and the arrival are as the problem's methods take them, or dictionaries by name. Any
        entry may be an array.
        """
        if not np.all((np.asarray(t) >= 0) & (np.asarray(t) < self.problem.n)):
            raise UserError(f"t must be from 0 to {self.problem.n - 1}")
        at = (
            _entries("state", state, self._dynamics.state),
            _entries("arrival", arrival, self._dynamics.arrival),
        )
        found = self._stepper.chances(t, *at)
        shape = np.broadcast_shapes(
            np.shape(t), *(x.storage.shape[1:] if isinstance(x, ops.Array) else x.shape for x in leaves(at))
        )
        return np.stack([np.broadcast_to(x, shape) for x in found], axis=-1)

    @property
    def feature_names(self) -> list[str]:
        """What each entry of `theta` multiplies."""
        return self._basis.names

    @property
    def state(self) -> dict[str, Any]:
        """Where the episode stands, as plain JSON. Assign it, whole or in part, to go on from elsewhere."""
        state = self._state._asdict() if hasattr(self._state, "_fields") else self._state
        found = {"step": self._step, "ended": self._ended, "state": state, "memory": self._memory}
        return plain(found | {"random": [self._decided, *self._words]})

    @state.setter
    def state(self, changes: Mapping[str, Any]) -> None:
        if unknown := changes.keys() - (now := self.state).keys():
            raise UserError(f"a policy's state has {', '.join(now)}, but no {min(unknown)}")
        new = now | dict(changes)
        check_integer("step", new["step"], 0, self.problem.n)
        state = _entries("state", new["state"], self._dynamics.state)
        if any(isinstance(x, np.ndarray) and x.ndim for x in leaves(state)):
            raise UserError(f"state must have the form of {now['state']}")
        (self._decided, *words), self._state = new["random"], state
        self._step, self._ended, self._memory, self._words = (
            new["step"],
            bool(new["ended"]),
            new["memory"],
            tuple(words),
        )
        self._random = np.random.Generator(np.random.PCG64(self._seed).advance(self._decided))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a policy.json, for `load_policy`. The episode is not part of it."""
        self._saved.write(Path(path) / "policy.json" if Path(path).is_dir() else Path(path))

    def _check(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[float, ...]:
        if not (names := self.problem.input_names):
            raise UserError(
                f"{type(self.problem).__name__} needs `inputs`, the names of an arrival's entries"
            )
        given: dict[str, Any] = {**dict(zip(names, values)), **named}
        if len(values) + len(named) != len(names) or given.keys() != set(names):
            raise UserError(f"an arrival consists of {', '.join(names)}")
        for name, value in given.items():
            if not isinstance(value, Real | Decimal | np.bool_) or not math.isfinite(value):
                raise UserError(f"{name} must be a finite number, not {value!r}")
            if name in self.problem.non_negative and value < 0:
                raise UserError(f"{name} must not be negative, but is {value!r}")
            if name in self._flags and value not in (0, 1):
                raise UserError(f"{name} must be true or false, not {value!r}")
        return tuple(float(given[name]) for name in names)


def _entries(what: str, given: Any, example: Any) -> Any:
    """`given` in the form of `example`, with NumPy's numbers."""
    if not isinstance(example, tuple):
        found = np.asarray(given.storage if isinstance(given, ops.Array) else given)
        size = len(example) if isinstance(example, ops.Array) else None
        if (
            found.dtype.kind not in "biuf"
            or not np.isfinite(found).all()
            or (size and found.shape[:1] != (size,))
        ):
            raise UserError(f"{what} must be {f'{size} finite numbers' if size else 'a finite number'}")
        return ops.Array(found) if size else found
    names = getattr(example, "_fields", ())
    if isinstance(given, Mapping):
        given = [given[name] for name in names] if names and given.keys() == set(names) else None
    if not isinstance(given, tuple | list) or len(given) != len(example):
        raise UserError(f"{what} must be a tuple or list of {', '.join(names) or f'{len(example)} numbers'}")
    labels = names or [f"each entry of {what}"] * len(example)
    return getattr(example, "_make", tuple)(map(_entries, labels, given, example))
