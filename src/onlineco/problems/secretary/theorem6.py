"""Both sides of Theorem 6 along one run of the Secretary Problem, against the regularised optimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .analysis import SecretaryAnalysis, Visitation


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
