"""The plain files of a run folder, and their versions."""

import contextlib
import csv
import io
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat

from onlineco.core.errors import UserError, validated
from onlineco.core.files import write_atomically
from onlineco.policies.upgrades import STEPS

METRICS, SUMMARY, POLICY = "metrics.csv", "summary.json", "policy.json"
CHECKPOINT, CONFIG, FAILURE = "checkpoint.pt", ".hydra/config.yaml", "failure.txt"
STATE = "state file"  # of `decide --state`

FORMATS = {kind: 1 + len(steps) for kind, steps in STEPS.items()}

METRIC_COLUMNS = (
    "phase", "iteration", "samples", "reward", "ln_kappa", "err", "avg_err",
    "reward_stderr", "kappa_limited", "n",
)  # fmt: skip
_REQUIRED = {
    SUMMARY: ("settings",),
    POLICY: ("theta", "features", "problem"),
    CHECKPOINT: ("settings", "progress"),
    STATE: ("problem", "state"),
}

Row = dict[str, Any]
# Table 1: where the states come from, and where θ starts. Each has a twin with λ > 0.
SAMPLERS = {
    "curl": ("current", "curriculum"),
    "fix_samp_curl": ("curriculum", "zero"),
    "direct": ("current", "zero"),
    "naive_samp": ("naive", "zero"),
}
MODES = [mode + reg for reg in ("", "_reg") for mode in SAMPLERS]


def upgraded(kind: str, path: Path, content: Any) -> dict[str, Any]:
    """A file's content, in today's format."""
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMATS[kind]:
        raise UserError(f"{path} has format {version}, from a newer onlineco; upgrade to read it")
    if isinstance(version, int) and version > 0 and all(key in content for key in _REQUIRED.get(kind, ())):
        with contextlib.suppress(TypeError, AttributeError):  # a part is not what it should be
            for step in STEPS[kind][version - 1 :]:
                content = step(content)
            return {**content, "format": FORMATS[kind]}
    raise UserError(f"{path} is not a {kind} written by onlineco")


def write_json(kind: str, path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, f"{_json_text(kind, content)}\n".encode())


def as_stored(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    """What writing it and reading it back would give."""
    return json.loads(_json_text(kind, content))


def _json_text(kind: str, content: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMATS[kind], **strict(content)}, indent=2, allow_nan=False)


def read_json(kind: str, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    return upgraded(kind, path, content)


def strict(value: Any) -> Any:
    """JSON has no infinity, so it is written as the text "inf", which `float` reads back."""
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def metrics_text(rows: Iterable[Row], extra_columns: Iterable[str], header: bool) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, [*METRIC_COLUMNS, *extra_columns, "format"], lineterminator="\n")
    if header:
        writer.writeheader()
    writer.writerows({**row, "format": FORMATS[METRICS]} for row in rows)
    return text.getvalue()


def as_read(rows: Iterable[Row], extra_columns: Iterable[str]) -> list[Row]:
    """What writing them and reading them back would give."""
    return _parsed(metrics_text(rows, extra_columns, header=True).splitlines())


def _parsed(lines: Iterable[str]) -> list[Row]:
    return [
        {key: text if key == "phase" else float(text or "nan") for key, text in row.items()}
        for row in csv.DictReader(lines)
    ]


def read_metrics(path: Path) -> list[Row]:
    """Rows of numbers, with NaN for what was not measured."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = _parsed(file)
        version = int(rows[0]["format"]) if set(METRIC_COLUMNS) <= rows[-1].keys() else None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, csv.Error):
        version = None
    upgraded(METRICS, path, {"format": version})
    return rows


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
    content = read_json(SUMMARY, folder / SUMMARY)
    try:
        validated(_Summary, content)
    except UserError as error:
        raise UserError(f"{folder / SUMMARY}: {error}") from None
    return content
