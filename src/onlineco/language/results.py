"""What a compiled method gives, in the forms that the rest of the package takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.rules import DECLINE
from onlineco.language import flat, forms, intrinsics, packing
from onlineco.language.machine import now
from onlineco.language.scopes import Function
from onlineco.language.things import Packed, Record, Spread
from onlineco.language.values import FEW, Marker, OneOf, alternatives, chosen, is_number, like, one_of
from onlineco.ops import Symbolic


def as_state(value: Any) -> Any:
    form = _with_arrays(packing.form_of(value), is_whole=True)
    return flat.arranged(form, iter(packing.leaves_of(form, value)))


def _with_arrays(form: forms.Form, is_whole: bool) -> forms.Form:
    """Within a tuple, a list of numbers is one array, as stored states have it."""
    if not isinstance(form, forms.Row) or form.names is not None:
        return form
    if is_whole or forms.is_tuple(form.kind):
        return dataclasses.replace(form, parts=tuple(_with_arrays(x, False) for x in form.parts))
    if form.parts and all(isinstance(x, forms.Number) for x in form.parts):
        return forms.as_column(form)
    return form


def as_outcome(value: Any) -> Any:
    if not intrinsics.is_sequence(value) or len(entries := intrinsics.entries_of(value)) != 3:
        raise UserError("step must give 3 values: the state, the reward and whether the episode ends")
    state, reward, done = entries
    return as_state(state), _as_reward(reward), _flag(done)


def _as_reward(value: Any) -> Any:
    """Or a dictionary with further measures, each of which is 0 where it is left out."""
    each, place = alternatives(value)
    if not any(map(_is_dictionary, each)):
        return intrinsics.number(value, "the reward must be a number")
    tables = [packing.fields_of(x) if _is_dictionary(x) else {"reward": x} for x in each]
    found = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        own = one_of([table.get(name, 0) for table in tables], place)
        own, is_absent = intrinsics.without(own, lambda x: x is Marker.UNSET)
        found[name] = chosen(is_absent, 0, intrinsics.number(own, f"the measure {name} must be a number"))
    return found


def _is_dictionary(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, Record) and value.kind is dict)


def _flag(value: Any) -> Any:
    return value if is_number(value) else intrinsics.truth(value)


def as_flag(value: Any) -> Any:
    """One, or a dictionary with one for each choice."""
    if _is_dictionary(value):
        return {name: _flag(x) for name, x in packing.fields_of(value).items()}
    if intrinsics.is_sequence(value) or isinstance(value, ops.Array):
        raise UserError("this must give one flag; `eligible` may take the option as a fourth parameter")
    return _flag(value)


def as_chances(value: Any) -> Any:
    return tuple(map(intrinsics.number, intrinsics.entries_of(value)))


def as_action(value: Any) -> Any:
    """Where a rule may give an index or None, that declines."""
    if isinstance(value, OneOf) and intrinsics.is_one_number(value):
        found, is_none = intrinsics.without(value, lambda x: x is None)
        return chosen(is_none, DECLINE, intrinsics.number(found))
    return () if intrinsics.is_sequence(value) else value


def as_option(value: Any) -> Any:
    """What a rule gives where the options are listed: a value, or one for each choice."""
    if isinstance(value, OneOf) and not isinstance(value.values, np.ndarray):
        return one_of(list(map(as_option, value.values)), value.index)
    if _is_dictionary(value):
        return {name: as_option(x) for name, x in packing.fields_of(value).items()}
    return tuple(map(as_option, intrinsics.entries_of(value))) if intrinsics.is_sequence(value) else value


def as_candidates(value: Any, rank: forms.Rank = forms.Rank.WHOLE) -> Any:
    if value is None or (
        isinstance(value, tuple)
        and len(value) == 2
        and (isinstance(value[1], Function) or callable(value[1]))
    ):
        return value
    sequence = intrinsics.indexed(value)
    count, most = packing.length(sequence), packing.most_entries(sequence)
    if most is None:
        sequence = intrinsics.listed(sequence)
        most = packing.most_entries(sequence)
    form = forms.Column(list, forms.Number(rank), max(most or 1, 1), None)
    _, options = packing.leaves_of(form, sequence)
    return count, lambda slot: ops.floor(options[slot]) if rank == forms.Rank.WHOLE else options[slot]


def as_variables(value: Any) -> Any:
    """Nested tuples, lists and dictionaries of numbers and arrays, whose form is the same in all episodes."""
    if value is None or is_number(value) or isinstance(value, ops.Array):
        if isinstance(value, Symbolic) and value.kind != "bool":
            now().faults.settle(value)
        return value
    form = packing.form_of(value)
    if isinstance(form, forms.Choice):
        return _of_choice(form, value)
    if isinstance(form, forms.Fixed):
        return {}
    if isinstance(form, forms.Row) and form.names is not None:
        return {name: _part(now().split(value, lambda x: packing.fields_of(x)[name])) for name in form.names}  # noqa: B023
    if isinstance(packing.length(value), Symbolic):
        return _of_varying(value, form)
    entries = getattr(form, "parts", None) or [getattr(form, "entry", None)]
    is_given = not isinstance(value, Spread | tuple | list) or getattr(value, "is_read_only", False)
    if isinstance(form, forms.Numbers) or (is_given and all(isinstance(x, forms.Number) for x in entries)):
        return packing.as_array(value)
    found = [_part(x) for x in intrinsics.entries_of(value)]
    return like(value, found) if isinstance(value, tuple) else found


def _part(value: Any) -> Any:
    return {} if value is None else as_variables(value)


def _of_choice(form: forms.Choice, value: Any) -> Mapping[str, Any]:
    """A flag for each thing that it may be, and the variables of each, which are 0 where it is another."""
    leaves, found = iter(packing.leaves_of(form, value)), dict[str, Any]()
    place = next(leaves)
    for number, each in enumerate(form.forms):
        name = str(flat.as_json(each.value)) if isinstance(each, forms.Fixed) else f"case {number + 1}"
        found[f"is {name}"] = place == number
        found[name] = _part(packing.built(each, leaves, (*now().site, number)))
    return found


def _of_varying(value: Any, form: Any) -> Mapping[str, Any]:
    """Its length, its first few entries, and the sums of all. None of them depends on its capacity."""
    form = dataclasses.replace(form, capacity=max(form.capacity, FEW), length=None)
    count, *arrays = packing.leaves_of(form, value)
    whole = Packed(form, count, arrays, now().site)
    found = {"length": count} | {
        f"[{k}]": _part(packing.at(whole, k)) for k in range(FEW if form.entry else 0)
    }
    sizes = [size for _, size in forms.leaves_in(form.entry)]
    return found | {f"sum {k + 1}": array[0:count].sum() for k, array in enumerate(arrays) if not sizes[k]}
