"""Decides real arrivals, one at a time."""

import copy
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.contract.stepping import Stepper
from onlineco.contract.tables import Ledger
from onlineco.contract.target import unaimed
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer
from onlineco.core.rng import MAX_SEED
from onlineco.serving.episode import EpisodeLedger, entries
from onlineco.serving.inputs import InputChecker
from onlineco.serving.ranges import Watch
from onlineco.serving.saved import SavedPolicy


class Decider:
    """Keeps track of what it has handed out as it goes."""

    def __init__(self, saved: SavedPolicy, seed: int | None = None, task: Task | None = None) -> None:
        self._saved, self._task = saved, (task or saved.task).unfed()
        self.problem, self._dynamics = unaimed(self._task, saved.target), self._task.dynamics
        self._basis, self.theta = saved.on(self._task)
        self._learned, self._seed, self._decided = self._basis.policy(self.theta), seed, 0
        self._stepper = Stepper(self._task, self._dynamics.deployed(self._learned, sampled=True))
        self._inputs = InputChecker(self._task, (saved.data or {}).get("dates"))
        self._watch = Watch(self._task.inputs, saved.ranges)
        self._random = np.random.default_rng(seed or 0)
        self._ledger, self._reset = self._new_ledger()
        self._lock = threading.RLock()  # threads may share a policy

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles its own code, and goes on from the present state."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return type(self), (self._saved, self._seed, self._task), (public, {"state": self.state})

    def reset(self) -> None:
        """Start a new episode. This happens by itself after n arrivals, but not in groups or the long run."""
        with self._lock:
            self._reset()

    def decide(self, *values: Any, **named: Any) -> bool | int | None:
        """Whether to accept or, with several options, the index of the one to take (None for nobody).

        Give the arrival by position or by name: `decide(size=12, value=5200)`. Once the episode has
        ended, the rest of its n arrivals are declined.
        """
        step_input = self._task.inputs.step_input
        step = [named.pop(step_input)] if step_input in named else []
        with self._lock:
            checked = self._inputs.checked(values, named)
            uniform = None if self._seed is None else self._random.random()
            try:
                answer = self._ledger.decide(checked, uniform, *step)
            except UserError:
                self._rewind()
                raise
            self._decided += 1
            self._watch.look_at(checked)
        return answer

    def price(self, *values: Any, **named: Any) -> float:
        """The least value at which this arrival would be accepted now, or infinity. Nothing changes."""
        with self._lock:
            return self._ledger.price(self._inputs.checked(values, named))

    def chances(self, t: Any, state: Any, arrival: Any) -> np.ndarray:
        """[..., actions]: the chance to decline, then that of each option, at step `t` from 0.

        The state and the arrival are as the problem's methods take them, or dictionaries by name. Any
        entry may be an array.
        """
        if not self._task.long_run and not np.all((np.asarray(t) >= 0) & (np.asarray(t) < self.problem.n)):
            raise UserError(f"t must be from 0 to {self.problem.n - 1}")
        at = (
            entries("state", state, self._dynamics.state),
            entries("arrival", arrival, self._dynamics.arrival),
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
        """Where things stand, as plain JSON. Assign it, whole or in part, to go on from elsewhere."""
        with self._lock:
            return self._ledger.state | {"decided": self._decided}

    @state.setter
    def state(self, changes: Mapping[str, Any]) -> None:
        if not isinstance(changes, Mapping):
            raise UserError(f"a policy's state must be a dictionary, not {changes!r:.60}")
        with self._lock:
            if unknown := changes.keys() - (now := self.state).keys():
                raise UserError(f"a policy's state has {', '.join(now)}, but no {min(unknown)}")
            new = now | copy.deepcopy(dict(changes))
            check_integer("decided", decided := new.pop("decided"), 0, MAX_SEED)
            self._ledger.state, self._decided = new, decided
            self._rewind()

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a policy.json, for `load_policy`. The episode is not part of it."""
        self._saved.write(Path(path) / "policy.json" if Path(path).is_dir() else Path(path))

    def _new_ledger(self) -> tuple[Ledger, Callable[[], None]]:
        """The problem's own or else its traced step, and the way to reset that."""
        if self._task.endless:
            return self._task.endless.ledger(self._saved.view(self._task)), self._replace_ledger
        played = self._dynamics.deployed(self._learned, sampled=self._seed is not None)
        is_group = bool((self._saved.data or {}).get("group"))
        ledger = EpisodeLedger(
            self._stepper, played, self._dynamics.deployed(self._learned), self._seed or 0, is_group
        )
        return ledger, ledger.reset

    def _replace_ledger(self) -> None:
        self._ledger, _ = self._new_ledger()

    def _rewind(self) -> None:
        """To one random number for each decision so far."""
        self._random = np.random.Generator(np.random.PCG64(self._seed or 0).advance(self._decided))
