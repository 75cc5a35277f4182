"""Reads summary.json, which a user may have edited."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat

from onlineco.core.errors import UserError
from onlineco.core.validation import validated
from onlineco.storage import records

# Table 1: where the states come from, and where θ starts. Each has a twin with λ > 0.
SAMPLERS = {
    "curl": ("current", "curriculum"),
    "fix_samp_curl": ("curriculum", "zero"),
    "direct": ("current", "zero"),
    "naive_samp": ("naive", "zero"),
}
MODES = [mode + reg for reg in ("", "_reg") for mode in SAMPLERS]


class _Phases(BaseModel, strict=True):
    warmup: FiniteFloat
    final: FiniteFloat


class _Settings(BaseModel, strict=True):
    every: Annotated[int, Field(alias="log.every", ge=1)]
    final: Annotated[int, Field(alias="iterations.final", ge=0)]
    coef: Annotated[float, Field(alias="reg.coef")]
    release: Annotated[int, Field(ge=1)]


class _Summary(BaseModel, strict=True):
    """The parts that are read again."""

    experiment: str
    mode: Literal[tuple(MODES)]  # type: ignore[valid-type]
    seed: int
    value: FiniteFloat
    value_stderr: FiniteFloat
    reference: str | None
    reference_value: FiniteFloat | None
    optimal_value: FiniteFloat | None
    optimal_error: FiniteFloat | None
    optimal_method: str | None
    optimum_note: str | None
    upper_bound: FiniteFloat | None
    upper_bound_method: str | None
    ln_kappa: float | Literal["inf", "-inf", "nan"] | None
    kappa_limited: int | None
    verdict: list[str]
    held_out: dict[str, Any] | None
    iterations: Annotated[int, Field(ge=0)]
    samples: _Phases
    seconds: _Phases
    settings: _Settings


def read_summary(folder: Path) -> dict[str, Any]:
    content = records.read_json(records.SUMMARY, folder / records.SUMMARY)
    try:
        validated(_Summary, content)
    except UserError as error:
        raise UserError(f"{folder / records.SUMMARY}: {error}") from None
    return content
