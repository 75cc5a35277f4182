"""The features, the estimator and the solver that the settings name."""

from dataclasses import dataclass
from typing import Any

from onlineco.core.digests import code_digest
from onlineco.core.errors import UserError
from onlineco.core.nested import flatten
from onlineco.learning.estimators import ESTIMATORS, Estimator
from onlineco.serving import descriptions
from onlineco.serving.descriptions import FeatureSet
from onlineco.training.settings import Settings


@dataclass(frozen=True)
class Components:
    features: FeatureSet
    estimator: Estimator
    solver: Any  # a built-in one's name, or the user's own function
    identity: dict[str, Any]  # of those that are the user's own, with their code


def components_of(settings: Settings) -> Components:
    identity: dict[str, Any] = {}

    def found(key: str, setting: Any) -> tuple[Any, Any]:
        """Its name or description, and the thing itself if it is the user's own."""
        if isinstance(setting, str):
            return setting, None
        description, own = descriptions.part_from(setting, key)
        identity.update(flatten(description, f"{key}."))
        code = getattr(own, "func", own)
        identity[f"{key} code"] = code_digest(code if hasattr(code, "__qualname__") else type(code))
        return description, own

    kind, own_features = found("features.kind", settings.features.kind)
    estimator_name, own_estimator = found("npg.estimator", settings.npg.estimator)
    solver_name, own_solver = found("npg.solver", settings.npg.solver)
    estimator = own_estimator or ESTIMATORS[estimator_name]
    if not isinstance(estimator, Estimator):
        raise UserError("npg.estimator must be a subclass of onlineco.kit.Estimator")
    for key, own in (("features.kind", own_features), ("npg.solver", own_solver)):
        if own is not None and not callable(own):
            raise UserError(f"{key} must be a function, or a class with __call__")
    features = FeatureSet(kind, settings.features.degree, own_features)
    return Components(features, estimator, own_solver or solver_name, identity)
