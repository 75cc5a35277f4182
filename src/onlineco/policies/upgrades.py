"""The one place that knows what earlier releases stored.

To change a file, append a step to `STEPS`; its format is the number of steps plus one. To add a setting,
have that step fill it in for earlier runs. To change the recipe, raise `RELEASE`: an earlier release's run
then keeps its problem and its features, and goes on from its θ under the new one.
"""

from collections.abc import Callable
from typing import Any

Content = dict[str, Any]

RELEASE = 5  # stored among a run's settings

_DIGESTS_OF_CODE = (" code", " tables", "env.code")  # which were of another kind
_MOVED = {"onlineco.interpreted.environment.Environment": "onlineco.contract.environment.Environment"}
_OF_RESERVATIONS = {"books_ahead", "mean_rate", "usual_quantity"}  # fields, which a subclass has too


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
    """An environment's n counted each entry of an action as a step."""
    gone = ("features.tuning", "env.uses_globals", "env.n" if "env.spaces" in old["settings"] else "")
    kept = (key for key in old["settings"] if key not in gone and not key.endswith(_DIGESTS_OF_CODE))
    settings = {key: _MOVED.get(str(old["settings"][key]), old["settings"][key]) for key in kept}
    return old | {"settings": settings | ({"engine": "nvrtc"} if settings.get("engine") == "triton" else {})}


def _policy_from_4(old: Content) -> Content:
    target = old["problem"].get("_target_")
    kept = {key: x for key, x in old["problem"].items() if key != "uses_globals" or target not in _MOVED}
    return old | {
        "problem": kept | {"_target_": _MOVED.get(target, target)},
        "code": None,
        "names": None,
        "per": None,
    }


def _summary_from_4(old: Content) -> Content:
    return _settings_from_4(old) | {"source": "learned", "learned_value": old.get("value")}


def _checkpoint_from_4(old: Content) -> Content:
    """The progress had no parts, and its samples followed from the plan. They run on from the last row."""
    flat = dict(old["progress"])

    def part(*names: str) -> Content:
        return {name: flat.pop(name) for name in names if name in flat}

    parts = {
        "charges": part("prices", "best") if flat.get("prices") else part("prices"),
        "memory": {"horizon": flat.pop("reach", None), "value": flat.pop("memory", None)},
        "standing": part("best", "leader", "idle_checks", "gained_at", "is_skipped", "is_out_of_time"),
        "diagnostics": part("err_sum", "err_weight", "bound", "thetas", "directions"),
        "samples": {"warmup": 0, "final": 0} | {row["phase"]: row["samples"] for row in flat["rows"]},
    }
    return _settings_from_4(old) | {"progress": flat | parts}


def _state_from_1(old: Content) -> Content:
    return old | {"changes": 0, "journal": None}


STEPS: dict[str, list[Callable[[Content], Content]]] = {
    "checkpoint.pt": [_checkpoint_from_1, _checkpoint_from_2, _settings_from_3, _checkpoint_from_4],
    "summary.json": [_summary_from_1, _summary_from_2, _summary_from_3, _summary_from_4],
    "policy.json": [_policy_from_1, _policy_from_2, _policy_from_3, _policy_from_4],
    "metrics.csv": [],
    "state file": [_state_from_1],
}
