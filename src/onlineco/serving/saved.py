"""A trained policy as policy.json holds it."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.contract.problem import Problem
from onlineco.core.digests import code_digest
from onlineco.core.errors import UserError, check_choice, check_integer, check_numbers, section
from onlineco.core.targets import instantiate
from onlineco.models.basis import MAX_FEATURES, Basis
from onlineco.serving import descriptions
from onlineco.serving.descriptions import FEATURE_KINDS, Features
from onlineco.storage import records

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedPolicy:
    theta: np.ndarray
    features: Features
    problem: Problem
    data: Mapping[str, Any] | None = None  # the `data.*` settings, if trained on a table
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the arrivals that training saw

    def write(self, path: Path) -> None:
        content = {
            "features": {"kind": self.features.kind, "degree": self.features.degree},
            "problem": descriptions.describe(self.problem),
            "code": code_digest(type(self.problem)),
            "data": self.data,
            "ranges": self.ranges,
            "theta": self.theta.tolist(),
        }
        records.write_json(records.POLICY, path, content)

    @classmethod
    def read(
        cls, path: Path, problem: type[Problem] | None = None, features: Any = None, or_subclass: bool = False
    ) -> "SavedPolicy":
        path = path / records.POLICY if path.is_dir() else path
        content = records.read_json(records.POLICY, path)
        try:
            check_numbers("theta", content["theta"], -math.inf, math.inf)
            with section("problem"):
                restored = descriptions.restore(content["problem"], problem, or_subclass)
            theta, data = np.array(content["theta"], dtype=np.float64), content.get("data")
            ranges = {name: (float(low), float(high)) for name, (low, high) in content["ranges"].items()}
            saved = cls(
                theta, _features(own=features, **content["features"]), restored, data and {**data}, ranges
            )
            if len(theta) != (size := saved.features.basis(restored).size):
                raise UserError(f"theta has {len(theta)} entries, but its features number {size}")
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{path} is incomplete: {error}") from None
        if content.get("code") not in (None, code_digest(type(restored))) and not or_subclass:
            log.warning(
                f"Warning: the code of {type(restored).__name__} has changed since {path} was trained."
            )
        return saved

    def on(self, problem: Problem) -> tuple[Basis, np.ndarray]:
        """The same policy's basis and θ for another n, distribution or table."""
        basis = self.features.basis(problem)
        theta = basis.adopt(self.theta)
        if len(theta) != basis.size:
            raise UserError(f"this problem has {basis.size} features, but the policy has {len(theta)}")
        return basis, theta


def _features(kind: Any, degree: int | None, own: Any) -> Features:
    check_integer("features.degree", 1 if degree is None else degree, 1, MAX_FEATURES)
    if not isinstance(kind, dict):
        check_choice("features.kind", kind, FEATURE_KINDS)
        return Features(kind, degree)
    if own is None:
        raise UserError(
            f"its features are {kind['_target_']}, which is not built in; "
            "name that with --features FILE.py:NAME, or with features= in Python"
        )
    return Features(kind, degree, instantiate(kind, own) if hasattr(own, "__qualname__") else own)
