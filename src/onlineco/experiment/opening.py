"""What a run has understood, in three lines."""

import re
from collections import Counter
from typing import Any

from onlineco.contract.amounts import LONE
from onlineco.contract.task import Task
from onlineco.core.errors import counted
from onlineco.language.flat import as_json
from onlineco.learning.plan import Plan

_MOST_VALUES, _MOST_NAMES = 6, 12


def understood(plan: Plan) -> list[str]:
    task, aim = plan.final.task, plan.settings.aim
    names = getattr(plan.final.basis, "variable_names", None) or task.dynamics.names(task.methods.observe)
    limits = "".join(f", with {name} at most {limit:g}" for name, limit in task.limits.items())
    return [
        f"It decides {_decision(task)}.",
        f"The policy sees {_in_words(names, task)}{', and the time' * task.has_clock}.",
        f"It maximises {aim.in_words(task)}{limits}.",
        *_on_copies(task),
    ]


def _on_copies(task: Task) -> list[str]:
    if not (most := task.most_at_once):
        return []
    reason = task.problem.copies.trial.reason  # type: ignore[attr-defined]
    return [f"One process plays it, {counted(most, 'episode')} at a time, since {reason}."]


def _decision(task: Task) -> str:
    if listing := task.choices.listing:
        amounts = listing.amounts.each if listing.amounts else {}
        if not listing.fields:
            return f"on {amounts[LONE]}" if amounts else _among(listing.lists[0].values)
        each = {name: _among(own.values) for name, own in zip(listing.names, listing.lists)}
        each |= {name: f"as {own}" for name, own in amounts.items()}
        return _listed([f"{name} {each[name]}" for name in listing.fields], "; ")
    if task.is_environment:
        return f"on an action of {task.name}"
    if task.options == 1:
        return "whether to accept"
    may_decline = (
        task.obstacle or task.dynamics.probe(lambda *at: lambda _: task.choices.must_accept(*at)) is not True
    )
    return f"on one of {task.options:,} options{', or none' * bool(may_decline)}"


def _among(values: list[Any]) -> str:
    shown = [str(as_json(x)) for x in values]
    return f"among {', '.join(shown if len(shown) <= _MOST_VALUES else [*shown[:2], '...', shown[-1]])}"


def _in_words(names: list[str], task: Task) -> str:
    """The numbers of a list are counted, with its length and its sums if those are seen."""
    lists = {name.removesuffix("sum 1") for name in names if name.endswith("sum 1")}
    wholes = (
        next((x for x in lists if re.match(rf"{re.escape(x)}(length|sum \d+)$", name)), name)
        for name in names
    )
    counts = Counter(re.sub(r"\[\d+\].*", "", name).rstrip(".") or "state" for name in wholes)
    own = {} if task.is_environment else dict(zip(("state", "arrival"), task.parameter_names))
    return _listed([own.get(x, x) + f" ({count} numbers)" * (count > 1) for x, count in counts.items()], ", ")


def _listed(parts: list[str], separator: str) -> str:
    more = [f"{len(parts) - _MOST_NAMES} more"] * (len(parts) > _MOST_NAMES)
    return separator.join([*parts[:_MOST_NAMES], *more])
