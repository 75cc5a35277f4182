"""A trained policy: stored as policy.json, and deciding one real arrival at a time."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.contract.problem import Problem, act, first_state
from onlineco.core.errors import UserError, check_choice, check_integer, check_numbers, section
from onlineco.core.rules import Rule, Values, most_likely, per_option
from onlineco.models.bases import FEATURE_KINDS, MAX_FEATURES, Basis
from onlineco.ops import Lanes
from onlineco.serving import specs
from onlineco.storage import records


@dataclass(frozen=True)
class SavedPolicy:
    theta: np.ndarray
    kind: str
    degree: int | None
    problem: Problem
    data: Mapping[str, Any] | None = None  # the `data.*` settings, if trained on a table

    def write(self, path: Path) -> None:
        features = {"kind": self.kind, "degree": self.degree}
        content = {"features": features, "problem": specs.describe(self.problem), "data": self.data}
        records.write_json(path, {**content, "theta": self.theta.tolist()})

    @classmethod
    def read(cls, path: Path, problem: type[Problem] | None = None) -> "SavedPolicy":
        path = path / records.POLICY if path.is_dir() else path
        content = records.read_json(records.POLICY, path)
        try:
            kind, degree = content["features"]["kind"], content["features"]["degree"]
            check_choice("features.kind", kind, FEATURE_KINDS)
            check_integer("features.degree", 1 if degree is None else degree, 1, MAX_FEATURES)
            check_numbers("theta", content["theta"], -math.inf, math.inf)
            with section("problem"):
                restored = specs.restore(content["problem"], problem)
            saved = cls(
                np.array(content["theta"], dtype=np.float64), kind, degree, restored, content.get("data")
            )
            if len(saved.theta) != (size := restored.basis(kind, degree).size):
                raise UserError(f"theta has {len(saved.theta)} entries, but its features number {size}")
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is incomplete: {error}") from None
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        return saved

    def on(self, problem: Problem) -> tuple[Basis, np.ndarray]:
        """The same policy's basis and θ for another n, distribution or table."""
        basis = problem.basis(self.kind, self.degree)
        return basis, basis.adopt(self.theta)


@dataclass(frozen=True)
class Eligible(Rule):
    """`rule`, but declining what can do no good: an item that does not fit, a candidate who is no record."""

    problem: Problem
    rule: Rule

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        _, *chances = self.rule.chances(t, state, arrival)
        allowed = per_option(self.problem.eligible(t, state, arrival))
        kept = [ops.where(ok, chance, 0.0) for ok, chance in zip(allowed, chances)]
        return 1 - sum(kept), *kept


def deployed(problem: Problem, rule: Rule, sampled: bool = False) -> Rule:
    return Eligible(problem, rule if sampled else most_likely(rule))


class Policy:
    """Decides arrivals one at a time, and keeps track of the episode. Get one from `load_policy`."""

    def __init__(self, saved: SavedPolicy, seed: int | None, problem: Problem | None = None) -> None:
        self.problem, self.theta = problem or saved.problem, saved.theta
        if not self.problem.input_names:
            raise UserError(
                f"{type(self.problem).__name__} needs `inputs`, the names of an arrival's entries"
            )
        basis, theta = saved.on(self.problem)
        self._rule = deployed(self.problem, basis.policy(theta), sampled=seed is not None)
        self._random = np.random.default_rng(seed or 0)
        self.reset()

    def reset(self) -> None:
        """Start a new episode. After n arrivals, this happens by itself."""
        self._state = first_state(self.problem, self._draw)
        self._step, self._ended, self._memory = 0, False, None

    def decide(self, *values: float, **named: float) -> bool | int | None:
        """Whether to accept or, with several options, the index of the one to take (None for nobody).

        Give the arrival by position or by name: `decide(size=12, value=5200)`. Once the episode has
        ended, the rest of its n arrivals are declined.
        """
        checked = self._check(values, named)
        if self._step == self.problem.n:
            self.reset()
        choice = None
        if not self._ended:
            self._memory, arrival = self.problem.perceive(self._memory, checked)
            taken = self._rule.choose(np.int64(self._step), self._state, arrival, self._draw())
            self._state, _, self._ended = act(self.problem, self._state, arrival, taken)
            choice = next((option for option, flag in enumerate(taken) if flag), None)
        self._step += 1
        return choice if self.problem.options > 1 else choice is not None

    def _draw(self) -> Lanes:
        return np.float64(self._random.random())

    def _check(self, values: tuple[float, ...], named: dict[str, float]) -> tuple[float, ...]:
        names = self.problem.input_names
        given: dict[str, Any] = {**dict(zip(names, values)), **named}
        if len(values) + len(named) != len(names) or given.keys() != set(names):
            raise UserError(f"an arrival consists of {', '.join(names)}")
        for name, value in given.items():
            if not isinstance(value, Real) or not math.isfinite(value):
                raise UserError(f"{name} must be a finite number, not {value!r}")
            if name in self.problem.non_negative and value < 0:
                raise UserError(f"{name} must not be negative, but is {value!r}")
        return tuple(float(given[name]) for name in names)


def load_policy(
    path: str | os.PathLike[str], *, problem: type[Problem] | None = None, seed: int | None = None
) -> Policy:
    """Open a policy.json, or the run folder that holds it.

    The policy takes its likeliest action. With a `seed` it draws its actions, as in training.
    `problem` is the class of a problem that is not built in.
    """
    return Policy(SavedPolicy.read(Path(path), problem), seed)
