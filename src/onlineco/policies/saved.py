"""A trained policy as policy.json holds it, with the ranges of the arrivals that it was trained on."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.contract.aim import Aim
from onlineco.contract.identity import identity_of
from onlineco.contract.parts import Inputs, PolicyView
from onlineco.contract.probe import Layout
from onlineco.contract.problem import Problem
from onlineco.contract.signatures import instantiate
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.errors import UserError, check_choice, check_integer, check_numbers, section, validated
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.language.boundary import lessons_of
from onlineco.policies import descriptions, records
from onlineco.policies.basis import MAX_FEATURES, MAX_TABLE_ENTRIES, Basis, Overruled
from onlineco.policies.features import EXACT, EXACT_KINDS, FEATURE_KINDS, FeatureSet
from onlineco.policies.naming import Names, check_names, names_in
from onlineco.tables.reading import Reading

log = logging.getLogger(__name__)

LEARNED = "learned"
_TRAINED_SO = "this policy was trained in the interpreter"
_PLAIN = Aim()
Ranges = Mapping[str, Sequence[float]]

_TAIL = 0.001  # left out at each end, so that one wild row does not widen a range
_SHARE = 0.01  # of a table's rows that must be far out for a warning
_EPISODES, _MOST_STEPS = 64, 500


@dataclass(frozen=True)
class SavedPolicy:
    theta: np.ndarray
    features: FeatureSet
    task: Task
    data: Mapping[str, Any] | None = None  # the `data.*` settings, if trained on a table
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the arrivals that training saw
    aim: Aim = _PLAIN  # which `task` has already
    reading: Reading | None = None  # of the table that it was trained on
    table: "SavedPolicy | None" = None  # the solver's policy, which it plays wherever that has an answer
    baseline: str | None = None  # the name of one that it plays in place of θ

    @property
    def source(self) -> str:
        return self.baseline or (EXACT if self.table or self.is_exact else LEARNED)

    @property
    def problem(self) -> Problem:
        """As the user knows it."""
        return self.aim.problem_of(self.task)

    @property
    def is_exact(self) -> bool:
        return self.features.kind in EXACT_KINDS

    @property
    def has_doubts(self) -> bool:
        """An earlier release's has none, and no digest. It decides as it did, by all that compiled then."""
        return lessons_of(self.problem).has_doubts

    def write(self, path: Path) -> None:
        content = {
            "features": self.features.as_json(),
            "table": self.table
            and {"features": self.table.features.as_json(), "theta": self.table.theta.tolist()},
            "baseline": self.baseline,
            "problem": descriptions.describe(self.problem),
            **self.aim._asdict(),
            "code": identity_of(self.problem) if self.has_doubts else None,
            "names": self.names_on(self.task),
            "data": self.data,
            "reading": self.reading and self.reading.model_dump(),
            "ranges": self.ranges,
            "theta": self.theta.tolist(),
        }
        records.write_json(records.POLICY, path, content)

    @classmethod
    def read(
        cls,
        path: Path,
        classes: Sequence[type[Problem]] = (),
        features: Any = None,
        or_subclass: bool = False,
    ) -> "SavedPolicy":
        """`classes` and `features` are those that are not built in."""
        path = path / records.POLICY if path.is_dir() else path
        content = records.read_json(records.POLICY, path)
        try:
            with section("problem"):
                restored = descriptions.build(content["problem"], descriptions.among(classes, or_subclass))
            if unused := set(classes) - set(descriptions.classes_in(restored)):
                raise descriptions.mistaken(content["problem"]["_target_"], unused.pop())
            for each in () if content.get("code") else problems_in(restored):
                lessons_of(each).has_doubts = False
            data, aim = content.get("data"), Aim(*(content[key] for key in Aim._fields))
            ranges = {name: (float(low), float(high)) for name, (low, high) in content["ranges"].items()}
            task = replace(aim.task(restored), obstacle=content["features"]["layout"] and _TRAINED_SO)
            reading = content.get("reading") and validated(Reading, content["reading"], "reading")
            blank = cls(np.zeros(0), FeatureSet("", None), task, data and {**data}, ranges, aim, reading)
            saved = blank.playing(content, features)
            check_names(content.get("names") or {}, saved.names_on(task), may_differ=or_subclass)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{path} is incomplete: {error}") from None
        if content.get("code") and content["code"] != identity_of(restored) and not or_subclass:
            log.warning(
                f"Warning: the code of {type(restored).__name__} has changed since {path} was trained."
            )
        return saved

    def playing(self, stored: Mapping[str, Any], own_features: Any = None) -> "SavedPolicy":
        """With the θ and the features that a policy.json holds, and what it plays in their place."""
        check_numbers("theta", stored["theta"], -math.inf, math.inf)
        theta, features = (
            np.array(stored["theta"], float),
            _stored_features(own_features, **stored["features"]),
        )
        if len(theta) != (size := features.basis(self.task).size):
            raise UserError(f"theta has {len(theta)} entries, but its features number {size}")
        table = self.playing(stored["table"]) if stored.get("table") else None
        return replace(self, theta=theta, features=features, table=table, baseline=stored.get("baseline"))

    def names_on(self, task: Task) -> Names:
        return names_in(task, self.features.basis(task), self.is_exact or self.table is not None)

    def on(self, task: Task) -> tuple[Basis, np.ndarray]:
        """The same policy's basis and θ for another n, distribution or table."""
        if self.is_exact and not self._is_for(task):
            raise UserError("an exact policy holds for its own problem alone; solve this one")
        if task.is_environment:
            self.task.problem.check_like(task.problem)  # type: ignore[attr-defined]
        basis = self.features.basis(task)
        if task.problem is not self.task.problem:
            check_names(self.names_on(self.task), names_in(task, basis, False), may_differ=True)
        theta = basis.adopt(self.theta)
        if len(theta) != basis.size:
            raise UserError(f"this problem has {basis.size} features, but the policy has {len(theta)}")
        if self.baseline:
            if not (player := task.baselines().get(self.baseline)):
                raise UserError(f"this policy plays the baseline {self.baseline!r}, which {task.name} lacks")
            basis = Overruled(basis, lambda own: player.rule)
        elif (table := self.table) and self._is_for(task):
            solved: Any = table.features.basis(task)
            basis = Overruled(basis, lambda own: solved.policy(table.theta, task.dynamics.deployed(own)))
        return basis, theta

    def _is_for(self, task: Task) -> bool:
        return descriptions.describe(task.problem) == descriptions.describe(self.task.problem)

    def view(self, task: Task) -> PolicyView:
        basis, theta = self.on(task)
        return PolicyView(Stepper(task, basis.policy(theta)).chances, basis, theta)


def _stored_features(
    own: Any, kind: Any, degree: int | None, names_options: bool, layout: Any, **of_learned: Any
) -> FeatureSet:
    most = MAX_TABLE_ENTRIES if kind in EXACT_KINDS else MAX_FEATURES
    check_integer("features.degree", 1 if degree is None else degree, 1, most)
    if not isinstance(kind, dict):
        check_choice("features.kind", kind, (*FEATURE_KINDS, *EXACT_KINDS))
        layout = layout and Layout(**layout | {"names": tuple(map(str, layout["names"]))})
        return FeatureSet(kind, degree, None, names_options is True, layout).changed(of_learned)
    if own is None:
        raise UserError(
            f"its features are {kind['_target_']}, which is not built in; "
            "name that with --features FILE.py:NAME, or with features= in Python"
        )
    return FeatureSet(kind, degree, instantiate(kind, own) if hasattr(own, "__qualname__") else own)


def ranges_of(task: Task) -> dict[str, list[float]]:
    """Over the training rows, or else over simulated arrivals."""
    if task.rows is not None:
        columns = list(task.rows.T)
    elif not task.obstacle and task.inputs.names and task.inputs.are_the_arrival and task.n <= _MOST_STEPS:
        moments = Stepper(task).play(numpy_stream(Key(0, Purpose.SCORING), _EPISODES).words)
        columns = list(np.hstack([_entries(moment.step.arrival)[:, moment.alive] for moment in moments]))
    else:
        return {}
    return {
        name: [float(f"{end:.3g}") for end in np.quantile(1.0 * x, (_TAIL, 1 - _TAIL))]
        for name, x in task.inputs.watched(columns).items()
    }


def _entries(arrival: Any) -> np.ndarray:
    """[inputs, episodes]."""
    parts = (x.storage if isinstance(x, ops.Array) else [x] for x in leaves(arrival))
    return np.array([np.broadcast_to(x, _EPISODES) for part in parts for x in part])


class Watch:
    """Far outside is further from a range than the range is wide."""

    def __init__(self, inputs: Inputs, ranges: Ranges) -> None:
        self.inputs, self.ranges = inputs, ranges
        self.limits = {}
        for name, (low, high) in ranges.items():
            width = high - low or abs(high)
            self.limits[name] = low - width, high + width

    def look_at(self, values: Sequence[float]) -> None:
        """Warns once for each input."""
        if not self.limits:
            return
        for name, x in self.inputs.watched(values).items():
            least, most = self.limits.get(name, (x, x))
            if x < least or x > most:
                del self.limits[name]
                log.warning(self._warning(name, f"is {x:g},"))

    def warnings(self, rows: np.ndarray) -> list[str]:
        found = []
        for name, x in self.inputs.watched(list(rows.T)).items():
            if name in self.limits:
                (least, most), (low, high), middle = self.limits[name], self.ranges[name], np.median(x)
                if (far := ((x < least) | (x > most)).mean()) >= _SHARE:
                    found.append(self._warning(name, f"is, in {far:.0%} of the rows,"))
                elif not low - abs(low) / 2 <= middle <= high + abs(high) / 2:  # as after a change of unit
                    found.append(self._warning(name, f"is typically {middle:g},"))
        return found

    def _warning(self, name: str, what: str) -> str:
        low, high = self.ranges[name]
        return f"Warning: {name} {what} far outside the {low:g} to {high:g} that the policy was trained on."
