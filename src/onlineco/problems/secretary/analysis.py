"""Definitions 2 to 5 and 8 for the Secretary Problem, exactly.

With two actions the score is ([a = accept] − p) φ, and the advantage is ([a = accept] − p) times a
number that depends on the state alone. Every sum over actions below rests on that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import expit, log_expit

from onlineco.kit import (
    Rule,
    Tabulated,
    TabulatedBasis,
)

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


def ln_kappa_on_steps(log_star: np.ndarray, log_sampler: np.ndarray, degree: int | None) -> float:
    """Exact, for weights on the n steps and polynomials of `degree` terms (None: all functions).

    Weights such as 2⁻ⁱ put κ far beyond what float64 resolves in monomials. But κ does not depend on
    the basis, so this takes Newton's, with each node placed where the sampler weighs the polynomial
    so far most. The sampler's matrix then has entries of at most 1 around a unit triangle, and all
    the large numbers stay in logarithms.
    """
    needed = log_star > -np.inf
    if not needed.any():
        return -math.inf
    if degree is None or degree >= len(log_star):
        return float((log_star[needed] - log_sampler[needed]).max())

    steps = np.arange(len(log_star))
    log_size, sign = np.zeros(len(steps)), np.ones(len(steps))
    signs, star, sampler = [], [], []
    for _ in range(degree):
        weighted = log_size + log_sampler / 2
        node = weighted.argmax()
        if weighted[node] == -np.inf:
            # This polynomial vanishes wherever the sampler goes.
            if (log_size + log_star > -np.inf).any():
                return math.inf
            break
        signs.append(sign)
        sampler.append(weighted - weighted[node])
        star.append(log_size + log_star / 2 - weighted[node])
        with np.errstate(divide="ignore"):
            log_size, sign = log_size + np.log(np.abs(steps - node)), sign * np.sign(steps - node)

    scale = np.max(star)
    triangle = linalg.qr((np.array(signs) * np.exp(sampler)).T, mode="economic")[1]
    whitened = np.linalg.solve(triangle.T, signs * np.exp(np.array(star) - scale))
    return float(2 * (scale + np.log(np.linalg.norm(whitened, 2))))


@dataclass(frozen=True)
class Theorem6:
    """The theorem takes expectations, but its proof holds run by run, with that run's own maxima."""

    analysis: SecretaryAnalysis
    sampler: np.ndarray | None
    lr: float
    radius: float
    solve: Callable[..., np.ndarray]  # Algorithm 1, line 14, of F, ∇ and the radius

    columns = ("loss", "eps_stat", "eps_bias", "potential", "min_gap", "bound_by_err", "bound")

    def advance(self, so_far: dict[str, float], theta: np.ndarray, g: np.ndarray) -> dict[str, float]:
        """Take in one more iteration. `so_far` is the previous result, or empty; it includes `columns`."""
        analysis, series, reg = self.analysis, self.analysis.series, self.analysis.reg
        star = series.optimal_logits(reg)
        optimal, sampling = Visitation.of(star), analysis.sampling(theta, self.sampler)
        best = self.solve(*analysis.fisher_and_gradient(theta, sampling), self.radius)
        loss, potential = analysis.loss(theta, g, sampling), analysis.potential(theta, star)
        gap = series.value(star, reg) - series.value(analysis.basis.logits(theta), reg)

        decay = 1 - self.lr * reg
        now = {
            "loss": loss,
            "potential": potential,
            "first_potential": so_far.get("first_potential", potential),
            "min_gap": min(so_far.get("min_gap", math.inf), gap),
            "eps_stat": max(so_far.get("eps_stat", 0.0), loss - analysis.loss(theta, best, sampling)),
            "eps_bias": max(so_far.get("eps_bias", 0.0), analysis.loss(theta, best, optimal)),
            "ln_kappa": max(so_far.get("ln_kappa", -math.inf), analysis.ln_kappa(theta, optimal, sampling)),
            "err_sum": decay * so_far.get("err_sum", 0.0) + float(analysis.err(theta, g, star)),
            "weight": decay * so_far.get("weight", 0.0) + 1,
            "decayed": decay * so_far.get("decayed", 1.0),
        }
        # λ / (1 − (1 − ηλ)^(T+1)) is 1 / (η · weight), which also holds at λ = 0.
        start = now["decayed"] * now["first_potential"] / (self.lr * now["weight"])
        step = self.lr * float((analysis.basis.flat**2).sum(axis=1).max()) * self.radius**2 / 2
        shift = math.inf
        if now["ln_kappa"] < 1400:  # where √κ still fits a float
            shift = math.exp(now["ln_kappa"] / 2) * math.sqrt(series.n * now["eps_stat"])
        now["bound_by_err"] = start + step + now["err_sum"] / now["weight"]
        now["bound"] = start + step + math.sqrt(series.n * now["eps_bias"]) + shift
        return now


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
