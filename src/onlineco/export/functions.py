"""A problem's methods as functions of plain numbers, which bear the names of the state's entries."""

import builtins
import keyword
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.recorder import Recorder, stored
from onlineco.contract.task import Task
from onlineco.core.turns import Partway
from onlineco.export import runtime
from onlineco.export.decompiler import Decompiler
from onlineco.language import forms
from onlineco.language.flat import as_json, form_in
from onlineco.language.forms import Choice, Column, Fixed, Number, Numbers, Rank, Row

WIDTH = 110
_TAKEN = re.compile(r"[vi]\d+|t|option|choice|chosen")

Results = list[tuple[Any, str]]  # each with a remark


class Functions:
    """Each takes t, the numbers of the state and the arrival, any earlier choices, and perhaps an option."""

    def __init__(self, task: Task, is_in_turn: bool) -> None:
        self.task, self.dynamics = task, task.dynamics
        self.turns = task.choices.turns if is_in_turn else None
        self.forms = {"state": form_in(self.dynamics.state), "arrival": form_in(self.dynamics.arrival)}
        self.names: list[str] = []
        for whole, own in zip(self.forms, task.parameter_names):
            for name in _leaf_names(self.forms[whole], own):
                self.names.append(_identifier(name, self.names))
        self.tables: list[str] = []

    def literal(self, whole: str) -> Any:
        """For `runtime.flatten`."""
        return _literal(self.forms[whole])

    def source(
        self,
        name: str,
        doc: str,
        function: Callable[..., Results],
        with_option: bool = False,
        spreads: bool = False,
        wraps: bool = False,
    ) -> str:
        """`function` takes (t, state, arrival, option). If it `spreads`, an array gives its entries."""
        examples = self.dynamics.state, self.dynamics.arrival
        with Recorder(fast_math=False) as recorder:
            t, option, choice, chosen, *entries = (
                recorder.argument(place, kind, size=size) for place, (kind, size) in enumerate(self._kinds())
            )
            state, arrival = shaped_like(examples, iter(entries))
            if self.turns:
                arrival = Partway(arrival, choice, tuple(chosen))
            found = function(t, state, arrival, option)
            outputs = [recorder.cast(x) for x, _ in found]
            may_outgrow = any(fault.remedy for _, fault in recorder.faults.possible.values())
            trace = recorder.finish(outputs, with_faults=may_outgrow)
        code = Decompiler(trace, name, ["t", "option", "choice", "chosen", *self.names], wraps)
        self.tables += [assigned(table, entries) for table, entries in code.tables.items()]
        lines = [f'"""{doc}"""', *code.lines]
        if may_outgrow:
            lines += [
                f"if {code.results[-1]}:",
                '    raise ValueError("this state is not valid, or makes a list too long")',
            ]
        lines.append("return [")
        for text, output, (_, remark) in zip(code.results, outputs, found):
            lines.append(f"    {'*' * (spreads and stored(output).size > 0)}{text},  # {remark}")
        parameters = ["t", *self.names, *["choice", "chosen"] * bool(self.turns), *["option"] * with_option]
        head = textwrap.fill(f"def {name}({', '.join(parameters)}):", WIDTH, subsequent_indent=" " * 8)
        return "\n    ".join([head, *lines, "]"])

    def _kinds(self) -> list[tuple[Any, int]]:
        entries = map(stored, leaves((self.dynamics.state, self.dynamics.arrival)))
        first = [("int64", 0)] * 3 + [("int64", self.task.choices.count)]
        return [*first, *((x.kind, x.size) for x in entries)]


def assigned(name: str, entries: Sequence[Any]) -> str:
    """Of numbers, many to a line."""
    text = ", ".join(str(int(x) if x % 1 == 0 and abs(x) < 2**53 else x) for x in entries)
    lines = textwrap.wrap(text, WIDTH - 4, break_long_words=False, break_on_hyphens=False)
    return "\n    ".join([f"{name} = [", *lines]) + "\n]"


def _fields(form: Row) -> Sequence[Any] | None:
    return form.names if form.names is not None else getattr(form.kind, "_fields", None)


def _leaf_names(form: Any, name: str) -> Iterator[str]:
    match form:
        case Number() | Numbers():
            yield name
        case Row(_, parts):
            for own, part in zip(_fields(form) or (f"{name}_{k}" for k in range(len(parts))), parts):
                yield from _leaf_names(part, str(own))
        case Column(_, entry, _, length):
            yield from [f"{name}_length"] * (length is None)
            yield from _leaf_names(entry, name)
        case Choice(each):
            yield f"{name}_form"
            for one in each:
                yield from _leaf_names(one, name)


def _identifier(text: str, earlier: list[str]) -> str:
    """A user's name may be any text."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]
    name = name if name.isidentifier() else f"x{name}"
    while (
        name in (*earlier, *vars(runtime), *vars(builtins))
        or keyword.iskeyword(name)
        or _TAKEN.fullmatch(name)
    ):
        name += "_"
    return name


def _literal(form: Any) -> Any:
    match form:
        case Number(rank):
            return "whole" if rank == Rank.WHOLE else "real"
        case Numbers(rank, size):
            return "list", _literal(Number(rank)), size
        case Fixed():
            return "constant", as_json(form.value)
        case Row(_, parts):
            names, each = _fields(form), list(map(_literal, parts))
            return ("row", each) if names is None else ("fields", dict(zip(map(str, names), each)))
        case Column(_, entry, capacity, None):
            return "list up to", _literal(entry), capacity, _blank(entry)
        case Column(_, entry, _, length):
            return "list", _literal(entry), length
        case Choice(each):
            return "either", list(map(_literal, each)), list(map(_blank, each))
    return "row", []  # the entry of a list that is always empty


def _blank(form: Any) -> list[Any]:
    return [[0] * size if size else 0 for _, size in forms.leaves_in(form)]
