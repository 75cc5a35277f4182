"""Finds the runs below a folder, and groups those that differ only in their seed."""

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onlineco.core.errors import UserError
from onlineco.evaluation.ceiling import Ceiling, stored_ceiling
from onlineco.evaluation.scores import half_width
from onlineco.policies import records
from onlineco.policies.records import MODES, read_summary

_INCIDENTAL = ("seed", "threads", "checkpoint.seconds", "device", "engine", "release")
_MODE_KEYS = ("sampler.states", "sampler.start")
_LASTING_ROWS = 10  # a single row would often cross the line by sampling error alone


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    rows: list[records.Row]  # of the final phase

    def column(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.rows])


@dataclass(frozen=True)
class Setup:
    """Runs with the same settings, one per seed."""

    mode: str
    variant: str  # the settings that tell it from the experiment's other setups of this mode
    runs: list[Run]

    def columns(self, name: str) -> np.ndarray:
        """[seeds, points]. A run that stopped before the others stays at its last row."""
        points = max(len(run.rows) for run in self.runs)
        return np.array([np.pad(run.column(name), (0, points - len(run.rows)), "edge") for run in self.runs])

    @property
    def regularised(self) -> bool:
        return self.mode.endswith("_reg")

    @property
    def label(self) -> str:
        return f"{self.mode} ({self.variant})" if self.variant else self.mode


@dataclass(frozen=True)
class Experiment:
    """Setups on one target problem."""

    title: str
    setups: list[Setup]

    @property
    def summary(self) -> dict[str, Any]:
        return self.setups[0].runs[0].summary


def find_runs(root: Path) -> tuple[list[Run], list[tuple[Path, str]]]:
    """The finished runs, and the other folders with the reason that each is left out."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder")
    markers = (records.SUMMARY, records.CHECKPOINT, records.METRICS, records.FAILURE)
    runs, left_out = [], []
    seen: dict[tuple[str, int], Path] = {}
    for folder in sorted({path.parent for name in markers for path in root.rglob(name)}):
        try:
            run = _read_run(folder)
        except UserError as error:
            left_out.append((folder, str(error)))
            continue
        identity = (_key(_essential(run)), run.summary["seed"])
        if identity in seen:  # it would narrow the bands without adding evidence
            left_out.append((folder, f"the same settings and seed as {seen[identity]}"))
        else:
            seen[identity] = folder.relative_to(root)
            runs.append(run)
    if not runs and not left_out:
        raise UserError(f"there are no runs below {root}")
    return runs, left_out


def _read_run(folder: Path) -> Run:
    if not (folder / records.SUMMARY).exists():
        failure = folder / records.FAILURE
        raise UserError(
            f"failed: {failure.read_text(encoding='utf-8').strip()}" if failure.exists() else "unfinished"
        )
    summary = read_summary(folder)
    rows = [row for row in records.read_metrics(folder / records.METRICS) if row["phase"] == "final"]
    every, total = summary["settings"]["log.every"], summary["iterations"]
    if [row["iteration"] for row in rows] != [*range(0, total, every), total]:
        raise UserError(f"{records.METRICS} does not have the rows that {records.SUMMARY} describes")
    return Run(folder, summary, rows)


def group(runs: list[Run]) -> list[Experiment]:
    by_name: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        by_name[run.summary["experiment"]][_key(_problem(run))].append(run)
    experiments = []
    for name, by_problem in sorted(by_name.items()):
        variants = _differences([_problem(members[0]) for members in by_problem.values()])
        for variant, members in zip(variants, by_problem.values()):
            experiments.append(Experiment(f"{name} ({variant})" if variant else name, _setups(members)))
    return experiments


def _setups(runs: list[Run]) -> list[Setup]:
    by_settings: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_settings[_key(_essential(run))].append(run)
    groups = [sorted(members, key=lambda run: run.summary["seed"]) for members in by_settings.values()]
    settings = [
        {k: v for k, v in _essential(members[0]).items() if k not in _MODE_KEYS} for members in groups
    ]
    if len({each["reg.coef"] for each in settings} - {0}) < 2:  # then the mode's name says it all
        settings = [{**each, "reg.coef": None} for each in settings]
    setups = [
        Setup(members[0].summary["mode"], variant, members)
        for members, variant in zip(groups, _differences(settings))
    ]
    return sorted(setups, key=lambda setup: (MODES.index(setup.mode), setup.variant))


def _essential(run: Run) -> dict[str, Any]:
    """A null counts as absent, since a later release may have more keys."""
    settings = run.summary["settings"]
    return {key: value for key, value in settings.items() if key not in _INCIDENTAL and value is not None}


def _problem(run: Run) -> dict[str, Any]:
    return {
        key: value
        for key, value in _essential(run).items()
        if key.startswith(("env", "data.", "target", "discount", "at_most", "per"))
    }


def _key(settings: dict[str, Any]) -> str:
    return repr(
        sorted(
            (key, float(value) if type(value) is int and abs(value) < 2**53 else value)
            for key, value in settings.items()
        )
    )


def _differences(settings: list[dict[str, Any]]) -> list[str]:
    """For each, the keys on which they do not all agree."""
    keys = sorted(
        {key for each in settings for key in each if any(each[key] != x.get(key) for x in settings)}
    )
    return [", ".join(f"{key}={_brief(each.get(key))}" for key in keys) for each in settings]


def _brief(value: Any) -> str:
    text = "null" if value is None else str(value)
    return text if len(text) <= 30 else f"{text[:14]}…{hashlib.sha256(text.encode()).hexdigest()[:6]}"


class Curve(NamedTuple):
    samples: np.ndarray
    runs: np.ndarray  # [seeds, points]
    mean: np.ndarray
    half_width: np.ndarray  # of the 95% band


def curve(setup: Setup, column: str) -> Curve:
    runs = setup.columns(column)
    with np.errstate(invalid="ignore"):  # κ can be infinite
        mean = runs.mean(axis=0)
    half = half_width(runs) if len(runs) > 1 else math.nan * mean
    if len(runs) == 1 and column == "reward":
        half = 1.96 * setup.runs[0].column("reward_stderr")
    return Curve(setup.columns("samples").max(axis=0), runs, mean, half)


def trusted_ceiling(experiment: Experiment) -> Ceiling | None:
    """None if any run of the experiment beats it."""
    summaries = [run.summary for setup in experiment.setups for run in setup.runs]
    ceiling = stored_ceiling(experiment.summary)
    is_doubted = any(
        x["optimum_note"] or (ceiling and ceiling.is_beaten(x["value"], x["value_stderr"])) for x in summaries
    )
    return None if is_doubted else ceiling


def samples_to_reach(run: Run, goal: float) -> float:
    """Final-phase samples until the reward is at `goal`, and stays there on average; inf if it never does."""
    rewards = run.column("reward")
    lasting = sliding_window_view(rewards, min(len(rewards), _LASTING_ROWS)).mean(axis=1)
    reached = (lasting >= goal) & (rewards[: len(lasting)] >= goal)
    if reached.any():
        return float(run.column("samples")[reached.argmax()])
    return float(run.column("samples")[-1]) if run.summary["value"] >= goal else math.inf


def table_row(experiment: Experiment, setup: Setup) -> dict[str, Any]:
    summaries, ceiling = [run.summary for run in setup.runs], trusted_ceiling(experiment)
    optimum = ceiling.found.value if ceiling and ceiling.name == "optimum" else None
    values = np.array([summary["value"] for summary in summaries])
    value = float(values.mean())
    half = half_width(values) if len(values) > 1 else 1.96 * summaries[0]["value_stderr"]
    reach = [samples_to_reach(run, optimum - 0.05 * abs(optimum)) for run in setup.runs] if optimum else []
    median = float(np.median(reach)) if reach else math.inf
    return {
        "experiment": experiment.title,
        "setup": setup.label,
        "seeds": len(summaries),
        "value": value,
        "value_ci95": float(half),
        "reference_value": experiment.summary["reference_value"],
        "optimal_value": optimum,
        "share_of_optimum": ceiling.share(value) if ceiling and optimum else None,
        "samples_to_95": round(median) if math.isfinite(median) else None,
        "seeds_reaching_95": sum(map(math.isfinite, reach)) if optimum else None,
        "warmup_samples": summaries[0]["samples"]["warmup"],
        "seconds": round(float(np.mean([sum(summary["seconds"].values()) for summary in summaries])), 1),
        "upper_bound": ceiling.found.value if ceiling and optimum is None else None,
        "standing": ceiling.in_words(value) if ceiling else "",
    }
