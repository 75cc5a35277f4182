"""Definitions 2 to 5 and 8 for the Secretary Problem, exactly.

With two actions the score is ([a = accept] − p) φ, and the advantage is ([a = accept] − p) times a
number that depends on the state alone. Every sum over actions below rests on that.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from onlineco.kit import (
    TabulatedBasis,
)

from .kappa import ln_kappa_on_steps
from .series import RecordSeries, entropy, solve_backwards


@dataclass(frozen=True)
class Visitation:
    """A state-action distribution: one policy's logits reach the states, and another's act there."""

    reaching: np.ndarray
    acting: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray) -> "Visitation":
        return cls(logits, logits)

    @classmethod
    def grafted(cls, logits: np.ndarray) -> "Visitation":
        """A fixed sampler's, whose actions are uniform (Definition 1)."""
        return cls(logits, np.zeros_like(logits))


@dataclass(frozen=True)
class SecretaryAnalysis:
    series: RecordSeries
    basis: TabulatedBasis
    reg: float = 0.0

    def sampling(self, theta: np.ndarray, sampler: np.ndarray | None) -> Visitation:
        """d^t: the learner's own, or that of a fixed sampler with the given logits."""
        return Visitation.of(self.basis.logits(theta)) if sampler is None else Visitation.grafted(sampler)

    def log_weights(self, theta: np.ndarray, visitation: Visitation) -> np.ndarray:
        """[n, 2]: ln of d(s) · E_a([a = accept] − p)², the weight of φφᵀ in Σ (Definition 3)."""
        z, acting = self.basis.logits(theta), visitation.acting
        squares = np.logaddexp(log_expit(acting) + 2 * log_expit(-z), log_expit(-acting) + 2 * log_expit(z))
        if self.basis.only_yes:
            squares[:, 0] = -np.inf
        return self.series.log_visits(visitation.reaching) + squares

    def advantages(self, theta: np.ndarray) -> np.ndarray:
        """[..., n, 2]: A(s, accept) − A(s, reject)."""
        z = self.basis.logits(theta)
        return self.series.gaps(z, self.reg) - self.reg * np.nan_to_num(z, neginf=0)

    def fisher_and_gradient(self, theta: np.ndarray, visitation: Visitation) -> tuple[np.ndarray, np.ndarray]:
        """The expectations of F̂/N and ∇̂/N."""
        weights, phi = np.exp(self.log_weights(theta, visitation)).ravel(), self.basis.flat
        return phi.T @ (weights[:, None] * phi), (weights * self.advantages(theta).ravel()) @ phi

    def ln_kappa(self, theta: np.ndarray, star: Visitation, sampling: Visitation) -> float:
        """The features treat records and non-records apart, so κ is the larger of two."""
        wanted, sampled = self.log_weights(theta, star), self.log_weights(theta, sampling)
        return max(ln_kappa_on_steps(wanted[:, x], sampled[:, x], self.basis.degree) for x in (0, 1))

    def err(self, theta: np.ndarray, g: np.ndarray, star: np.ndarray) -> np.ndarray:
        """Definition 5 against the logits `star`, for θ and g of shape [..., d]."""
        lean = np.exp(self.series.log_visits(star)) * (expit(star) - expit(self.basis.logits(theta)))
        return (lean * self._residuals(theta, g)).sum(axis=(-2, -1))

    def loss(self, theta: np.ndarray, g: np.ndarray, visitation: Visitation) -> float:
        """Definition 2. Its advantage is that of one instance, so the spread between instances counts."""
        squares = self._residuals(theta, g) ** 2 + self._advantage_variance(theta)
        return float((np.exp(self.log_weights(theta, visitation)) * squares).sum())

    def potential(self, theta: np.ndarray, star: np.ndarray) -> float:
        """Φ of Definition 8."""
        z = self.basis.logits(theta)
        divergence = -entropy(star) - expit(star) * log_expit(z) - expit(-star) * log_expit(-z)
        return float((np.exp(self.series.log_visits(star)) * divergence).sum())

    def _residuals(self, theta: np.ndarray, g: np.ndarray) -> np.ndarray:
        advantages = self.advantages(theta)
        return advantages - (g @ self.basis.flat.T).reshape(advantages.shape)

    def _advantage_variance(self, theta: np.ndarray) -> np.ndarray:
        """Var(x·Z − W), where Z says that no record follows, and W is the instance's value of waiting."""
        series, z = self.series, self.basis.logits(theta)
        x, last = np.array([0.0, 1.0]), series.last[:, None]
        hired, bonus, passed = expit(z) * x, self.reg * entropy(z), expit(-z)
        mean = series.values(z, self.reg)[1:, None]
        no_record = series.arrivals[:, 0]
        joint = solve_backwards(no_record * bonus[:, 0] * series.last, no_record * passed[:, 0])[1:, None]
        now = (hired + 2 * bonus) * hired * last + bonus**2 + 2 * passed * (hired * joint + bonus * mean)
        square = solve_backwards(series.mean(now), series.mean(passed**2))[1:, None]
        return x * (last - 2 * joint) + square - (x * last - mean) ** 2
