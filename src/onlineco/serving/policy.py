"""Decides real arrivals, one at a time."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.policies.descriptions import as_now_defined
from onlineco.policies.saved import SavedPolicy
from onlineco.serving.compiled_steps import entries
from onlineco.serving.desk import UNDECIDED, Desk, key_of
from onlineco.serving.interpreted_steps import chances_at
from onlineco.tables.source import ID

_FORKED = (
    "this policy comes from another process, so each would sell the same stock; share one state with "
    "load_policy(path, state=FILE), or give this process its own with `reset` or by assigning `state`"
)


class Decider:
    """Keeps track of what it has handed out as it goes, in the `file` if there is one."""

    simulate = False  # whether it draws the outcomes that are not reported

    def __init__(
        self, saved: SavedPolicy, seed: int | None = None, task: Task | None = None, file: Path | None = None
    ) -> None:
        self._saved, self._task = saved, (task or saved.task).unfed()
        self.problem, self._seed = saved.aim.problem_of(self._task), seed
        self._basis, self.theta = saved.on(self._task)
        self._locks: dict[int, Any] = {}  # for threads. By process, since one may be held at a fork.
        self._process = os.getpid()  # whose state this is
        self._file = None
        if file:
            from onlineco.serving.state_file import StateFile

            self._file = StateFile(file, self._desk)
            self._file.open()

    @contextmanager
    def _at_desk(self, needs_own_state: bool = True) -> Iterator[Desk]:
        process = os.getpid()
        if process != self._process and needs_own_state and not self._file:
            raise UserError(_FORKED)
        with (
            self._locks.setdefault(process, threading.RLock()),
            self._file.held() if self._file else nullcontext(),
        ):
            self._desk.ledger.simulates = self.simulate
            yield self._desk

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles its own code, and goes on from the present state."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        task, trained = (
            replace(x, problem=as_now_defined(x.problem)) for x in (self._task, self._saved.task)
        )
        public.pop("problem")
        return (
            type(self),
            (replace(self._saved, task=trained), self._seed, task, self._file and self._file.path),
            (public, {} if self._file else {"state": self.state}),
        )

    def reset(self) -> None:
        """Start a new episode. This happens by itself after n arrivals, but not in groups or the long run."""
        with self._at_desk(needs_own_state=False) as desk:
            desk.reset()
            self._process = os.getpid()

    def decide(self, *values: Any, **named: Any) -> Any:
        """Whether to accept or, with several options, the index of the one to take (None for nobody).

        Where the options are listed, it is one of their values, or a named tuple for several choices.
        Give the arrival by position or by name: `decide(size=12, value=5200)`. Once the episode has
        ended, the rest of its n arrivals are declined. A request that is repeated with the same `id` gets its
        first answer again.
        """
        return self._decide(values, named, UNDECIDED)

    def record(self, decision: Any, /, *values: Any, **named: Any) -> Any:
        """Take over a decision that was made elsewhere, given as `decide` would have returned it.

        The other arguments are those of `decide`. It counts as one of the policy's own, and is returned.
        """
        return self._decide(values, named, decision.item() if isinstance(decision, np.generic) else decision)

    def _decide(self, values: tuple[Any, ...], named: dict[str, Any], made: Any) -> Any:
        given = None if ID in self._task.inputs.names else named.pop(ID, None)
        key = None if given is None else key_of(given)
        with self._at_desk() as desk:
            return desk.decide(values, named, key, made=made).decision

    def cancel(self, id: Any) -> bool:
        """Give back what the request with this id holds. Returns whether it still held anything."""
        with self._at_desk() as desk:
            return desk.cancel(key_of(id))

    def report(self, **outcomes: Any) -> None:
        """Say what came of the last decision, by the names that `step` gives to `draw.outcome`."""
        with self._at_desk() as desk:
            desk.report(outcomes)

    def price(self, *values: Any, **named: Any) -> float:
        """The least value at which this arrival would be accepted now, or infinity. Nothing changes."""
        with self._at_desk() as desk:
            return desk.price(values, named)

    def chances(self, t: Any, state: Any, arrival: Any) -> np.ndarray:
        """[..., actions]: the chance to decline, then that of each option, at step `t` from 0.

        The state and the arrival are as the problem's methods take them, or dictionaries by name. Any
        entry may be an array.
        """
        if not self._task.long_run and not np.all((np.asarray(t) >= 0) & (np.asarray(t) < self.problem.n)):
            raise UserError(f"t must be from 0 to {self.problem.n - 1}")
        if self._task.choices.turns:
            raise UserError("with several choices, the chances of each depend on the earlier ones")
        if self._task.choices.amounts:
            raise UserError("a policy never draws an amount, so there are no chances")
        if self._task.obstacle:
            return chances_at(self._task, self._basis.policy(self.theta), t, state, arrival)
        dynamics = self._task.dynamics
        at = entries("state", state, dynamics.state), entries("arrival", arrival, dynamics.arrival)
        found = self._stepper.chances(t, *at)
        shape = np.broadcast_shapes(
            np.shape(t), *(x.storage.shape[1:] if isinstance(x, ops.Array) else x.shape for x in leaves(at))
        )
        return np.stack([np.broadcast_to(x, shape) for x in found], axis=-1)

    @cached_property
    def _desk(self) -> Desk:
        """Many a policy is only scored or saved."""
        return Desk(self._saved, self._task, self._seed, self._saved.data or {})

    @cached_property
    def _stepper(self) -> Stepper:
        learned = self._task.dynamics.deployed(self._basis.policy(self.theta), sampled=True)
        return Stepper(self._task, learned)

    @property
    def feature_names(self) -> list[str]:
        """What each entry of `theta` multiplies."""
        return self._basis.names

    @property
    def state(self) -> dict[str, Any]:
        """Where things stand, as plain JSON. Assign it, whole or in part, to go on from elsewhere."""
        with self._at_desk(needs_own_state=False) as desk:
            return desk.state

    @state.setter
    def state(self, changes: Mapping[str, Any]) -> None:
        with self._at_desk(needs_own_state=False) as desk:
            desk.assign(changes)
            if changes.keys() - {"by_id"}:
                self._process = os.getpid()

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a policy.json, for `load_policy`. The episode is not part of it."""
        self._saved.write(Path(path) / "policy.json" if Path(path).is_dir() else Path(path))
