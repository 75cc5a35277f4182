"""Where the rest of the package calls a user's function, and the forms in which it takes the result."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.recorder import stored
from onlineco.core.errors import Uncompilable, UserError, all_of
from onlineco.core.rules import DECLINE
from onlineco.core.user_code import is_ours, place_of
from onlineco.language import calls, flat, forms, intrinsics, natives, packing, sharing
from onlineco.language.machine import Left, Lessons, Machine, Retrace, at_work, now
from onlineco.language.scopes import Function, Spoilt
from onlineco.language.things import NdArray, Packed, Record, Spread
from onlineco.language.values import FEW, Marker, OneOf, alternatives, chosen, is_number, like, one_of
from onlineco.language.witness import Witness
from onlineco.ops import Symbolic
from onlineco.ops.arrays import tracer

_MOST_RETRACES = 500
_lessons: dict[int, Lessons] = {}
_DEEPEST = 12


def lessons_of(owner: Any) -> Lessons:
    """They last as long as it does."""
    if isinstance(owner, Lessons):
        return owner
    if id(owner) not in _lessons:
        _lessons[id(owner)] = Lessons()
        weakref.finalize(owner, _lessons.pop, id(owner))
    return _lessons[id(owner)]


def share_arms(new: Any, known: Any) -> None:
    """For more of the same problem's code, which need not be confirmed twice."""
    ours, theirs = lessons_of(getattr(new, "__self__", new)), lessons_of(known)
    ours.arms, ours.has_doubts = theirs.arms, theirs.has_doubts


def compiled(function: Any, finish: Callable[[Any], Any], may_change: bool = False) -> Any:
    """In a trace, it takes flat states and arrivals, and gives what `finish` makes of its result.

    Otherwise it is the function itself. Only one that `may_change` its first argument may do so.
    """
    if is_ours(getattr(function, "__module__", None) or type(function).__module__) and not isinstance(
        function, functools.partial
    ):
        return function
    owner = getattr(function, "__self__", function)

    @functools.wraps(function)
    def traced(*arguments: Any, **named: Any) -> Any:
        if tracer.get() is None:
            return function(*arguments, **named)
        if (machine := at_work.get()) and machine.recorder is tracer.get():
            site = machine.site
            given = [natives.adopted(x, (*site, k)) for k, x in enumerate(arguments)]
            return finish(machine.call(function, *given, **named))
        return _Call(function, owner, arguments, named).walked(finish, may_change, is_users=True)

    traced.__module__, traced.is_compiled = __name__, True  # type: ignore[attr-defined]
    return traced


def run_in_machine(owner: Any, work: Callable[[], Any]) -> Any:
    """For work on flat values that needs `opened`."""
    if (machine := at_work.get()) and machine.recorder is tracer.get():
        return work()
    return _Call(work, owner, (), {}).walked(lambda found: found, True)


def variables_in(owner: Any, values: Any) -> Any:
    """Flat values, as a policy sees them."""
    if tracer.get() is None:
        return values
    return run_in_machine(owner, lambda: as_variables(natives.adopted(values)))


class _Call:
    def __init__(self, function: Any, owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.function = function
        self.lessons = lessons_of(owner)
        self.arguments = arguments
        self.named = named
        self.recorder = tracer.get()
        self.package = (getattr(function, "__module__", None) or "").partition(".")[0]
        self.boxed, self.place = {box: box.value for box in self.recorder.boxes}, self.recorder.faults.place
        self.possible = dict(self.recorder.faults.possible)
        self.draws = [(x, x.position()) for x in (*arguments, *named.values()) if hasattr(x, "stream")]

    def walked(self, finish: Callable[[Any], Any], may_change: bool, is_users: bool = False) -> Any:
        had_doubts = self.recorder.faults.has_doubts
        for _ in range(_MOST_RETRACES):
            self._rewind()
            machine = Machine(self.recorder, self.lessons, calls.call, self.package)
            if is_users and self.recorder.replay:
                machine.witness = Witness(machine, self.function, _ROLES.get(finish))
            token, machine.faults.has_doubts = at_work.set(machine), had_doubts and self.lessons.has_doubts
            try:
                with machine.faults.only_if(functools.partial(getattr, machine, "live")):
                    return self._walk(machine, finish, may_change)
            except Retrace:
                continue
            finally:
                at_work.reset(token)
                machine.faults.has_doubts = had_doubts
                machine.faults.place, self.recorder.boxes = self.place, list(self.boxed)
        raise Uncompilable(f"{self._first_place()}: its lists keep changing their form, or nest ever deeper")

    def _walk(self, machine: Machine, finish: Callable[[Any], Any], may_change: bool) -> Any:
        name = getattr(self.function, "__name__", "")
        machine.site, machine.faults.place = (name,), self._first_place()
        given = [natives.adopted(x, (name, k)) for k, x in enumerate(self.arguments)]
        for thing in packing.things_in(tuple(given[may_change:])):
            thing.is_read_only = True  # type: ignore[attr-defined]
        named = dict(self.named)
        try:
            if machine.witness:
                machine.witness.begin(given, named)
            found = machine.attempt(lambda: machine.call(self.function, *given, **named))
            if not machine.findings:
                found = machine.witness.end(found) if machine.witness else found
                return machine.attempt(lambda: finish(found))
        except Left:
            last_fault = [x.error for _, x in machine.faults.possible.values() if x.arm is None][-1:]
            machine.findings = machine.findings or last_fault
        except Spoilt:
            pass
        except (UserError, NameError, RecursionError) as error:
            machine.note(error)
        raise all_of(machine.findings)

    def _first_place(self) -> str:
        return place_of(self.function) or self.place

    def _rewind(self) -> None:
        self.recorder.faults.possible = dict(self.possible)
        for box, value in self.boxed.items():
            box.value = value
        for draw, position in self.draws:
            draw.return_to(position)


def as_arrival(value: Any) -> Any:
    sharing.check_own(value)
    return as_state(value)


def as_state(value: Any) -> Any:
    sharing.check_unshared(value)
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
    if intrinsics.is_sequence(value) or intrinsics.is_array(value) or isinstance(value, ops.Array):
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
    is_several = intrinsics.is_sequence(value) or isinstance(value, NdArray)
    return tuple(map(as_option, intrinsics.entries_of(value))) if is_several else value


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


def as_variables_with_rows(value: Any, sizes: Mapping[str, int], lone: str) -> Any:
    """Under each of those names lie that many rows, which become an array for each column.

    A list of dictionaries is taken to stand under the name `lone`.
    """
    form: Any = packing.form_of(value)
    if lone in sizes and _is_a_list_of_dictionaries(form):
        return {lone: _columns(lone, value, sizes[lone])}
    if not _is_dictionary(value):
        return as_variables(value)
    fields = packing.fields_of(value).items()
    return {name: _columns(name, x, sizes[name]) if name in sizes else _part(x) for name, x in fields}


def _is_a_list_of_dictionaries(form: Any) -> bool:
    entry = getattr(form, "entry", None) or next(iter(getattr(form, "parts", ())), None)
    return getattr(form, "kind", None) is list and getattr(entry, "kind", None) is dict


def _columns(name: str, value: Any, size: int) -> dict[str, ops.Array]:
    if _is_dictionary(value):
        each = ((str(key), _columns(name, x, size)) for key, x in packing.fields_of(value).items())
        return {f"{key}.{own}".rstrip("."): x for key, columns in each for own, x in columns.items()}
    if isinstance(value, ops.Array) and not len(value) % size:
        return {"": value}
    form: Any = packing.form_of(value)
    form = forms.as_column(form) if isinstance(form, forms.Row) else form
    if getattr(form, "length", None) != size:
        raise UserError(f"`observe` must give {size} rows under {name}, one for each of its entries")
    form = dataclasses.replace(form, capacity=size)
    return dict(zip(_column_names(form.entry, name), packing.leaves_of(form, value), strict=True))


def _column_names(form: Any, name: str) -> list[str]:
    """One for each leaf."""
    if isinstance(form, forms.Row):
        keys = form.names or getattr(form.kind, "_fields", ()) or range(len(form.parts))
        each = zip(keys, form.parts)
        return [f"{key}.{own}".rstrip(".") for key, part in each for own in _column_names(part, name)]
    if isinstance(form, forms.Column) and form.length == form.capacity:
        return _column_names(form.entry, name)
    if not isinstance(form, forms.Number):
        raise UserError(f"the rows of {name} must hold numbers, or lists of them that keep their length")
    return [""]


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


_ROLES: dict[Any, str] = {as_state: "state", as_arrival: "arrival", as_outcome: "outcome"}


class Shape:
    """Its lists whose length varies share one `capacity`. `grown` is called when that has changed."""

    def __init__(self, grown: Callable[[], None]) -> None:
        self.form: Any = None
        self.capacity, self.grown = FEW, grown

    def grow(self, capacity: int) -> None:
        if capacity > self.capacity:
            self.capacity, self.form = capacity, None
            self.grown()

    def admit(self, value: Any) -> None:
        """Widens the form to hold that value too."""
        own: Any = forms.keeping_shapes(self.form, flat.form_in(value))
        if self._has_the_leaves_of(value):
            own = flat.form_in(shaped_like(self._example(value), leaves(value)))
        elif _is_tuple(own) and _is_tuple(self.form) and len(own.parts) != len(self.form.parts):
            raise UserError(
                f"step's state must have {len(self.form.parts)} values, as `start` gives, "
                f"not {len(own.parts)}; keep what varies in a list"
            )
        self.form = forms.joined(self.form, own)
        if _depth(self.form) > _DEEPEST:
            raise Uncompilable("the state nests ever deeper; keep what grows in one list")
        self.capacity = max(self.capacity, *_fixed_lengths(own, self.form))
        self.form = forms.with_capacity(self.form, lambda column: self.capacity)

    def conformed(self, value: Any) -> Any:
        """A value that the form holds, laid out in it. Its numbers may be of a narrower kind."""
        if self._has_the_leaves_of(value) or flat.form_in(value) == self.form:
            return self._example(value)

        def reshaped() -> Any:
            found = packing.leaves_of(self.form, natives.adopted(value), self.grow)
            return flat.arranged(self.form, iter(found), self.grow)

        return run_in_machine(self, reshaped)

    def _example(self, value: Any) -> Any:
        return flat.arranged(self.form, leaves(value), self.grow)

    def _has_the_leaves_of(self, value: Any) -> bool:
        """Plain tuples may nest in another way, or lack the names."""
        sizes = [stored(x).size for x in leaves(value)]
        if (
            self.form is None
            or flat.has_flats(value)
            or sizes != [size for _, size in forms.leaves_in(self.form)]
        ):
            return False
        return not flat.has_flats(self._example(value))


def _is_tuple(form: Any) -> bool:
    return isinstance(form, forms.Row) and forms.is_tuple(form.kind)


def _depth(form: Any) -> int:
    inner = getattr(form, "parts", None) or getattr(form, "forms", None) or [getattr(form, "entry", None)]
    return 0 if form is None else 1 + max(map(_depth, inner))


def _fixed_lengths(own: Any, joined: Any) -> list[int]:
    """Of the lists in `own` whose length varies in `joined`."""
    if (
        isinstance(joined, forms.Column)
        and joined.length is None
        and isinstance(own, forms.Row | forms.Column)
    ):
        return [forms.as_column(own).length or 0]
    if isinstance(own, forms.Row) and isinstance(joined, forms.Row):
        return [0, *(x for pair in zip(own.parts, joined.parts) for x in _fixed_lengths(*pair))]
    return [0]
