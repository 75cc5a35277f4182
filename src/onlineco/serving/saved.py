"""A trained policy as policy.json holds it."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.adapter.signatures import instantiate
from onlineco.contract.aim import Aim
from onlineco.contract.problem import Problem
from onlineco.contract.results import PolicyView
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_choice, check_integer, check_numbers, section
from onlineco.core.validation import validated
from onlineco.data.reading import Reading
from onlineco.interpreted.layout import Layout
from onlineco.models.basis import MAX_FEATURES, MAX_TABLE_ENTRIES, Basis
from onlineco.serving import descriptions
from onlineco.serving.descriptions import EXACT_KINDS, FEATURE_KINDS, FeatureSet
from onlineco.storage import records

log = logging.getLogger(__name__)

_TRAINED_SO = "this policy was trained in the interpreter"
_PLAIN = Aim()


@dataclass(frozen=True)
class SavedPolicy:
    theta: np.ndarray
    features: FeatureSet
    task: Task
    data: Mapping[str, Any] | None = None  # the `data.*` settings, if trained on a table
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the arrivals that training saw
    aim: Aim = _PLAIN  # which `task` has already
    reading: Reading | None = None  # of the table that it was trained on

    @property
    def problem(self) -> Problem:
        """As the user knows it."""
        return self.aim.problem_of(self.task)

    @property
    def is_exact(self) -> bool:
        return self.features.kind in EXACT_KINDS

    def write(self, path: Path) -> None:
        content = {
            "features": {
                "kind": self.features.kind,
                "degree": self.features.degree,
                "names_options": self.features.names_options,
                "layout": self.features.layout and self.features.layout._asdict(),
                "levels": self.features.levels,
            },
            "problem": descriptions.describe(self.problem),
            **self.aim._asdict(),
            "code": descriptions.code_of(self.problem),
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
            check_numbers("theta", content["theta"], -math.inf, math.inf)
            with section("problem"):
                restored = descriptions.build(content["problem"], descriptions.among(classes, or_subclass))
            if unused := set(classes) - set(descriptions.classes_in(restored)):
                raise descriptions.mistaken(content["problem"]["_target_"], unused.pop())
            theta, data = np.array(content["theta"], dtype=np.float64), content.get("data")
            ranges = {name: (float(low), float(high)) for name, (low, high) in content["ranges"].items()}
            chosen = stored_features(own=features, **content["features"])
            aim = Aim(*(content[key] for key in Aim._fields))
            saved = cls(
                theta,
                chosen,
                replace(aim.task(restored), obstacle=chosen.layout and _TRAINED_SO),
                data and {**data},
                ranges,
                aim,
                content.get("reading") and validated(Reading, content["reading"], "reading"),
            )
            if len(theta) != (size := chosen.basis(saved.task).size):
                raise UserError(f"theta has {len(theta)} entries, but its features number {size}")
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{path} is incomplete: {error}") from None
        if content.get("code") not in (None, descriptions.code_of(restored)) and not or_subclass:
            log.warning(
                f"Warning: the code of {type(restored).__name__} has changed since {path} was trained."
            )
        return saved

    def on(self, task: Task) -> tuple[Basis, np.ndarray]:
        """The same policy's basis and θ for another n, distribution or table."""
        if self.is_exact and descriptions.describe(task.problem) != descriptions.describe(self.task.problem):
            raise UserError("an exact policy holds for its own problem alone; solve this one")
        if task.is_environment and task.problem.spaces != self.task.problem.spaces:  # type: ignore[attr-defined]
            raise UserError(
                f"this policy is for {self.task.name}, whose spaces differ from those of {task.name}"
            )
        basis = self.features.basis(task)
        theta = basis.adopt(self.theta)
        if len(theta) != basis.size:
            raise UserError(f"this problem has {basis.size} features, but the policy has {len(theta)}")
        return basis, theta

    def view(self, task: Task) -> PolicyView:
        basis, theta = self.on(task)
        return PolicyView(Stepper(task, basis.policy(theta)).chances, basis, theta)


def stored_features(
    kind: Any, degree: int | None, names_options: bool, layout: Any, levels: Any, own: Any
) -> FeatureSet:
    most = MAX_TABLE_ENTRIES if kind in EXACT_KINDS else MAX_FEATURES
    check_integer("features.degree", 1 if degree is None else degree, 1, most)
    if not isinstance(kind, dict):
        check_choice("features.kind", kind, (*FEATURE_KINDS, *EXACT_KINDS))
        layout = layout and Layout(**layout | {"names": tuple(map(str, layout["names"]))})
        return FeatureSet(kind, degree, None, names_options is True, layout).changed({"levels": levels})
    if own is None:
        raise UserError(
            f"its features are {kind['_target_']}, which is not built in; "
            "name that with --features FILE.py:NAME, or with features= in Python"
        )
    return FeatureSet(kind, degree, instantiate(kind, own) if hasattr(own, "__qualname__") else own)
