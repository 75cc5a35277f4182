"""What training asks of the exact analysis."""

from collections.abc import Callable

import numpy as np

from onlineco.kit import Rule, Tabulated

from .analysis import SecretaryAnalysis, Visitation
from .theorem6 import Theorem6


class SecretaryModel:
    """The comparator is the unregularised optimal threshold, whatever λ is."""

    def __init__(self, analysis: SecretaryAnalysis) -> None:
        self.analysis, self.star = analysis, analysis.series.optimal_logits()

    def value(self, theta: np.ndarray) -> float:
        return self.analysis.series.value(self.analysis.basis.logits(theta))

    def reference_value(self) -> float:
        return self.analysis.series.value(self.star)

    def ln_kappa(self, theta: np.ndarray, sampler: Rule | None) -> float:
        sampling = self.analysis.sampling(theta, _logits(sampler))
        return self.analysis.ln_kappa(theta, Visitation.of(self.star), sampling)

    def errs(self, thetas: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self.analysis.err(thetas, directions, self.star)

    def theorem6(
        self, sampler: Rule | None, lr: float, radius: float, solve: Callable[..., np.ndarray]
    ) -> Theorem6 | None:
        return (
            None
            if self.analysis.basis.only_yes
            else Theorem6(self.analysis, _logits(sampler), lr, radius, solve)
        )


def _logits(sampler: Rule | None) -> np.ndarray | None:
    return sampler.logits if isinstance(sampler, Tabulated) else None
