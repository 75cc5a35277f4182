"""Where the rest of the package calls a user's function."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from onlineco.core.errors import Uncompilable, UserError, all_of
from onlineco.core.targets import is_ours, place_of
from onlineco.language import calls, natives, packing, results
from onlineco.language.machine import Left, Lessons, Machine, Retrace, at_work
from onlineco.language.scopes import Spoilt
from onlineco.ops.arrays import tracer

_MOST_RETRACES = 500
_lessons: dict[int, Lessons] = {}


def lessons_of(owner: Any) -> Lessons:
    """They last as long as it does."""
    if isinstance(owner, Lessons):
        return owner
    if id(owner) not in _lessons:
        _lessons[id(owner)] = Lessons()
        weakref.finalize(owner, _lessons.pop, id(owner))
    return _lessons[id(owner)]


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
        return _Call(function, owner, arguments, named).walked(finish, may_change)

    traced.__module__ = __name__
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
    return run_in_machine(owner, lambda: results.as_variables(natives.adopted(values)))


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

    def walked(self, finish: Callable[[Any], Any], may_change: bool) -> Any:
        for _ in range(_MOST_RETRACES):
            self._rewind()
            machine = Machine(self.recorder, self.lessons, calls.call, self.package)
            token = at_work.set(machine)
            try:
                with machine.faults.only_if(functools.partial(getattr, machine, "live")):
                    return self._walk(machine, finish, may_change)
            except Retrace:
                continue
            finally:
                at_work.reset(token)
                machine.faults.place, self.recorder.boxes = self.place, list(self.boxed)
        raise Uncompilable(f"{self._first_place()}: its lists keep changing their form, or nest ever deeper")

    def _walk(self, machine: Machine, finish: Callable[[Any], Any], may_change: bool) -> Any:
        name = getattr(self.function, "__name__", "")
        machine.site, machine.faults.place = (name,), self._first_place()
        given = [natives.adopted(x, (name, k)) for k, x in enumerate(self.arguments)]
        for thing in packing.things_in(tuple(given[may_change:])):
            thing.is_read_only = True  # type: ignore[attr-defined]
        try:
            found = machine.attempt(lambda: machine.call(self.function, *given, **self.named))
            if not machine.findings:
                return machine.attempt(lambda: finish(found))
        except Left:
            last_fault = [fault.error for _, fault in machine.faults.possible.values()][-1:]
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
