"""The one place that knows what earlier releases stored, and the defaults under which their runs began.

To change a file, append a step to `STEPS`; its format is the number of steps plus one. To add a setting,
have that step fill it in for earlier runs. To change a default or a recipe, raise `RELEASE` and record
the former values in `FORMER_DEFAULTS`.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

Content = dict[str, Any]

RELEASE = 4  # stored among a run's settings

_OF_RESERVATIONS = {"books_ahead", "mean_rate", "usual_quantity"}  # fields, which a subclass has too

# By release, and by the override that brings them into play.
FORMER_DEFAULTS: dict[int, dict[str, Content]] = {
    1: {
        "data.file": {"data.order": "file", "env.outlier_ratio": None},
        "recipe=fast": {
            "curriculum.kind": "auto",
            "iterations.warmup": 600,
            "iterations.final": 1000,
            "iterations.check_every": None,
            "iterations.patience": 3,
            "npg.estimator": "paired",
            "npg.solver": "normalised",
            "npg.lr": 2.0,
            "npg.half_life": 500,
            "npg.radius": 10,
            "npg.damping": 0.01,
            "npg.batch_size": None,
            "npg.average": False,
            "features.kind": "tailored",
            "features.degree": None,
            "log.every": 100,
            "log.episodes": 10000,
            "log.final_episodes": 262144,
        },
    },
    2: {
        "recipe=fast": {"features.kind": "tailored", "iterations.warmup_check_every": None},
        "env.pricing": {"env.pricing": "polynomial"},
    },
    3: {"release": {"features.names_options": False}},
}


def former_defaults(stored: Mapping[str, Any], typed: Mapping[str, Any]) -> Content:
    """What the command `typed` meant when the run with these settings began, where that has changed."""
    chosen: Collection[str] = {*typed, *(f"{key}={value}" for key, value in typed.items())}
    groups = typed.keys() - {"env"}  # one such as curriculum=saved sets its keys after the recipe does
    return {
        key: value
        for release in range(RELEASE - 1, stored["release"] - 1, -1)
        for override, defaults in FORMER_DEFAULTS[release].items()
        if override in chosen or stored.get(override)
        for key, value in defaults.items()
        if stored.get(key, ...) == value and key not in typed and key.partition(".")[0] not in groups
    }


def _settings_from_1(old: Content) -> Content:
    has_table = old.get("data.file") is not None
    new = {
        "release": 1,
        "npg.average": False,
        "iterations.check_every": None,
        "iterations.patience": 3,
        "data.skip_missing": False,
        **{f"data.{key}": None for key in ("sheet", "episodes", "group", "per", "dates")},
        "data.order": "file" if has_table else "auto",
    }
    new |= {
        key: str(old[key])
        for key in ("data.file", "data.size", "data.value", "data.score")
        if old.get(key) is not None
    }
    if str(old.get("env._target_")).endswith(("problems.Knapsack", "problems.DecisionKnapsack")) or (
        has_table and "env.budget" in old
    ):
        old = {
            "env.size_scale": None,
            "env.value_scale": None,
            "env.outlier_ratio": None if has_table else 10.0,
            **old,
        }
    if str(old.get("env._target_")).endswith("problems.AdWords"):
        old = {"env.budgets": None, "env.bid_scale": None, **old}
    return old | new


def _checkpoint_from_1(old: Content) -> Content:
    return old | {"settings": _settings_from_1(old["settings"])}


def _checkpoint_from_2(old: Content) -> Content:
    new: Content = {"iterations.warmup_check_every": None, "data.zone": None}
    if {f"env.{key}" for key in _OF_RESERVATIONS} <= old["settings"].keys():
        new["env.pricing"] = "polynomial"
    return old | {"settings": old["settings"] | new}


def _summary_from_2(old: Content) -> Content:
    return _checkpoint_from_2(old) | {"measure": "total", "verdict": []}


def _summary_from_1(old: Content) -> Content:
    added = dict.fromkeys(("upper_bound", "upper_bound_method", "optimum_note", "steps"))
    added["iterations"] = old["settings"].get("iterations.final")
    return added | old | {"settings": _settings_from_1(old["settings"])}


def _policy_from_1(old: Content) -> Content:
    is_knapsack = {"budget", "size_scale", "value_weights"} <= old["problem"].keys()
    problem = old["problem"] | ({"outlier_ratio": None} if is_knapsack else {})
    return old | {
        "problem": problem,
        "code": None,
        "ranges": {},
        "data": old.get("data") and {**old["data"], "order": "file"},
    }


def _policy_from_2(old: Content) -> Content:
    """The fitted fields reveal some of how the table was read. A year of two digits always came last."""
    problem, reading = old["problem"], None
    if old.get("data"):
        reading = {
            "inputs": ["quantity"] if problem.get("usual_quantity", 1) != 1 else [],
            "times": {True: "dates", False: "numbers"}.get(problem.get("dated")),
            "dates": ["day_first", "month_first"],
        }
    if problem.keys() >= _OF_RESERVATIONS:
        problem = problem | {"pricing": "polynomial"}
    return old | {"problem": problem, "target": None, "reading": reading}


def _settings_from_3(old: Content) -> Content:
    return old | {"settings": old["settings"] | {"features.names_options": False}}


def _summary_from_3(old: Content) -> Content:
    return _settings_from_3(old) | {"measures": {}}


def _policy_from_3(old: Content) -> Content:
    features = old["features"] | {"names_options": False, "layout": None, "levels": []}
    return old | {"features": features, "discount": None, "at_most": None}


def _settings_from_4(old: Content) -> Content:
    is_triton = old["settings"].get("engine") == "triton"
    return old | {"settings": old["settings"] | ({"engine": "nvrtc"} if is_triton else {})}


def _state_from_1(old: Content) -> Content:
    return old | {"changes": 0, "journal": None}


STEPS: dict[str, list[Callable[[Content], Content]]] = {
    "checkpoint.pt": [_checkpoint_from_1, _checkpoint_from_2, _settings_from_3, _settings_from_4],
    "summary.json": [_summary_from_1, _summary_from_2, _summary_from_3, _settings_from_4],
    "policy.json": [_policy_from_1, _policy_from_2, _policy_from_3],
    "metrics.csv": [],
    "state file": [_state_from_1],
}
