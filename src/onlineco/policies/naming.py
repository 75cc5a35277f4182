"""What the places of a policy stand for, by name, so that changed code cannot turn it round."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.language.flat import form_in
from onlineco.language.forms import Choice, Column, Fixed, Row
from onlineco.policies.basis import Basis

Names = Mapping[str, list[str]]


def names_in(task: Task, basis: Basis, has_table: bool) -> Names:
    """A solved table is indexed by the state and the arrival themselves."""
    listing = task.choices.listing
    choices = zip(listing.names or [""], listing.lists) if listing and task.options > 1 else ()
    amounts = task.choices.amounts.each.items() if task.choices.amounts else ()
    found = {
        "options": [f"{name} {_in_words(x)}".strip() for name, own in choices for x in own.values]
        + [f"{name} {own}" for name, own in amounts],
        "variables": list(getattr(basis, "variable_names", ())),
    }
    if has_table:
        found["fields"] = list(_fields_in(form_in((task.dynamics.state, task.dynamics.arrival))))
    return found


def check_names(trained: Names, present: Names, may_differ: bool = False) -> None:
    """If they `may_differ`, as for another instance of the problem, they still may not change places."""
    for kind, own in trained.items():
        if own != (other := present.get(kind, own)) and (not may_differ or sorted(own) == sorted(other)):
            raise UserError(
                f"it was trained with the {kind} {', '.join(own):.150}, but the problem now has "
                f"{', '.join(other):.150}; put them back, or train again"
            )


def _in_words(value: Any) -> str:
    """The same on any machine."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_in_words, value))})"
    return f"{value:.9g}" if isinstance(value, float) else re.sub(r" at 0x\w+", "", str(value))


def _fields_in(form: Any) -> Iterator[str]:
    match form:
        case Fixed():
            yield _in_words(form.value)
        case Column():
            yield from _fields_in(form.entry)
        case Row() | Choice():
            if isinstance(form, Row):
                yield from map(str, form.names or getattr(form.kind, "_fields", ()))
            for part in form.parts if isinstance(form, Row) else form.forms:
                yield from _fields_in(part)
