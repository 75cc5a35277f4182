"""Reads a problem's members, wherever they are written.

Each member of a part may be written on the problem itself instead. A *hook* also lets it be read there, so
that `problem.optimum()` reaches the problem's `Answers`. A field may have any name: it never stands for a
method, and it stands for data only if it is of that data's type.
"""

import dataclasses
import functools
import inspect
import numbers
import weakref
from collections.abc import Collection
from typing import Any, ClassVar

_TYPES: tuple[Any, ...] = (bool, numbers.Real, tuple | list, str | None)


class Part:
    """Something optional that a problem may have. A problem names the class, and is its `problem`."""

    internal: ClassVar[tuple[str, ...]] = ()  # members that no problem can write on itself

    def __init__(self, problem: Any) -> None:
        self.problem = problem

    def has_own(self, *members: str) -> bool:
        """Whether the problem has more than the default for any of them."""
        return is_changed(self, _base_part(type(self)), *members)


def members_of(part: type[Part]) -> set[str]:
    """Those that we define. A user's part may have helpers of any name."""
    ours = (base for base in part.__mro__ if base.__module__.startswith("onlineco.contract."))
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    return names - {"internal", *part.internal, *vars(Part)}


def part_of(problem: Any, name: str) -> Any:
    """The part that the problem's class declares under `name`, with the members that the problem writes."""
    kind: type = type(problem)
    part = vars(_declarer(kind, name))[name]
    if name == "Holdings" and _outdates_holdings(problem, _declarer(kind, name)):
        part = vars(_root(kind))[name]
    written = (x for x in sorted(members_of(part)) if _stands_for(problem, name, part, x))
    return _with_hooks(part, tuple(written))(problem)


def member_of(problem: Any, name: str) -> Any:
    """One of the core's members, unless a field has merely taken its name."""
    default = inspect.getattr_static(_root(type(problem)), name)
    if inspect.isfunction(default):
        return _method(type(problem), name).__get__(problem, type(problem))
    found = getattr(problem, name)
    is_listing = (
        name == "options" and isinstance(found, Collection) and not isinstance(found, str) and len(found)
    )
    return found if is_listing or not _is_field(type(problem), name) or _is_like(found, default) else default


def is_changed(thing: Any, base: type, *members: str) -> bool:
    """Whether the class of `thing` has its own version of any of these members of `base`."""
    return any(_definition(type(thing), name) is not _definition(base, name) for name in members)


def _definition(kind: type, name: str) -> Any:
    is_method = inspect.isfunction(next(vars(x)[name] for x in reversed(kind.__mro__) if name in vars(x)))
    return _method(kind, name) if is_method else inspect.getattr_static(kind, name)


def _method(kind: type, name: str) -> Any:
    found = (vars(base)[name] for base in kind.__mro__ if name in vars(base))
    return next(x for x in found if hasattr(x, "__get__"))


def _is_field(kind: type, name: str) -> bool:
    return name in {field.name for field in dataclasses.fields(kind)}


def _is_like(value: Any, usual: Any) -> bool:
    kind = next((kind for kind in _TYPES if isinstance(usual, kind)), object)
    return isinstance(value.item() if hasattr(value, "item") and not value.ndim else value, kind)


def _stands_for(problem: Any, part_name: str, part: type, name: str) -> bool:
    """Whether the problem writes that member itself, and not something else of the same name."""
    kind: type = type(problem)
    owner = next(x for x in kind.__mro__ if _writes(x, name) or _declares(x, part_name))
    if not _writes(owner, name) or (part_name == "Holdings" and _outdates_holdings(problem, owner)):
        return False
    base = _base_part(part)
    is_hook, own = name in _hooks(kind), vars(owner).get(name)
    usual = inspect.getattr_static(base if hasattr(base, name) else part, name)
    if inspect.isfunction(usual):
        return hasattr(own, "__get__") and (is_hook or _takes_the_arguments(own, usual))
    if is_hook and not _is_field(kind, name):
        return True
    return not inspect.isfunction(own) and _is_like(getattr(problem, name), getattr(base(problem), name))


def _takes_the_arguments(own: Any, usual: Any) -> bool:
    try:
        inspect.signature(own).bind(*inspect.signature(usual).parameters)
    except TypeError:
        return False
    return True


def _outdates_holdings(problem: Any, owner: type) -> bool:
    """Those of `owner` were worked out for its own states. A mixin's hold for whatever it is mixed with."""
    return issubclass(owner, _root(type(problem))) and is_changed(problem, owner, "start", "step")


def _base_part(part: type) -> type:
    return next(base for base in part.__mro__ if Part in base.__bases__)


class Forwarded:
    """A member of a wrapper's part, which looks for itself whether the inner problem's still holds."""


class _Hook:
    """Stands on a problem for the member of its part that has the same name."""

    def __init__(self, part: str) -> None:
        self.part = part

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, problem: Any, kind: type) -> Any:
        member = inspect.getattr_static(vars(_declarer(kind, self.part))[self.part], self.name)

        def read(problem: Any) -> Any:
            return member.__get__(part_of(problem, self.part))

        if not hasattr(member, "__get__"):
            return member
        if problem is not None:
            return read(problem)
        if inspect.isfunction(member):  # as in `optimum = Knapsack.optimum`
            return lambda problem, *arguments, **named: read(problem)(*arguments, **named)
        return property(read)


DYNAMICS = ("start", "arrive", "step", "must_accept", "options", "long_run")
# What a class knows about its own problem, and the methods that this knowledge rests on.
RESTS_ON = {
    "optimum": DYNAMICS,
    "upper_bound": DYNAMICS,
    "hindsight": DYNAMICS,
    "fast_math": DYNAMICS,
    "policy_picture": (*DYNAMICS, "observe"),
    "observation_bounds": (*DYNAMICS, "observe"),
    "exact_model": (*DYNAMICS, "observe", "eligible"),
}
_without_optimum: weakref.WeakSet[type] = weakref.WeakSet()


class ProblemHooks:
    inputs = _Hook("Inputs")
    input_names = _Hook("Inputs")
    non_negative = _Hook("Inputs")
    time_inputs = _Hook("Inputs")
    time_unit = _Hook("Inputs")
    optional_inputs = _Hook("Inputs")
    step_input = _Hook("Inputs")
    distribution_keys = _Hook("Inputs")
    fitted_keys = _Hook("Inputs")
    perceive = _Hook("Inputs")
    answer = _Hook("Inputs")
    watched = _Hook("Inputs")
    caveats = _Hook("Inputs")

    optimum = _Hook("Answers")
    upper_bound = _Hook("Answers")
    why_no_optimum = _Hook("Answers")
    hindsight = _Hook("Answers")
    exact_model = _Hook("Answers")
    threshold = _Hook("Answers")

    basis = _Hook("Features")
    tailored_features = _Hook("Features")
    observation_bounds = _Hook("Features")

    resized = _Hook("Versions")
    relaxed = _Hook("Versions")
    shortest_warmup = _Hook("Versions")

    policy_picture = _Hook("Picture")
    picture_caption = _Hook("Picture")

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass that changes the dynamics does not inherit what was worked out for the old ones."""
        super().__init_subclass__(**options)
        root = _root(cls)
        for hook, methods in RESTS_ON.items():
            owner = _owner(cls, hook)
            changed = [
                name
                for name in methods
                if issubclass(owner, root) and _definition(cls, name) is not _definition(owner, name)
            ]
            if changed and _knows(owner, hook):
                setattr(cls, hook, getattr(root, hook))
                if hook == "optimum":
                    _without_optimum.add(cls)
                    reason = f"{cls.__name__} changes `{changed[0]}`, so {owner.__name__}'s does not hold"
                    cls.why_no_optimum = vars(cls).get("why_no_optimum", reason)


class TableHooks:
    with_rows = _Hook("Table")
    replay = _Hook("Table")
    read_runs = _Hook("Table")
    remarks = _Hook("Table")


class EndlessHooks:
    first_fault = _Hook("Endless")
    moments = _Hook("Endless")
    shortest_block = _Hook("Endless")
    ledger = _Hook("Endless")
    simple_decisions = _Hook("Endless")
    worth = _Hook("Endless")


def has_part(problem: Any, name: str) -> bool:
    return any(_declares(base, name) for base in type(problem).__mro__)


def defines(problem: Any, method: str) -> bool:
    """Whether the problem has more than the default for this method of the core."""
    return is_changed(problem, _root(type(problem)), method)


def lost_optimum(problem: Any) -> bool:
    """Whether a base class knows an optimum, which does not hold for this one's dynamics."""
    return _owner(type(problem), "optimum") in _without_optimum


def _root(kind: type) -> type:
    """`Problem` itself."""
    return next(base for base in kind.__mro__ if ProblemHooks in base.__bases__)


def _declares(kind: type, part: str) -> bool:
    """A class may also use such a name for something of its own."""
    found = vars(kind).get(part)
    return isinstance(found, type) and issubclass(found, Part)


def _declarer(kind: type, part: str) -> type:
    return next(base for base in kind.__mro__ if _declares(base, part))


@functools.cache
def _hooks(kind: type) -> dict[str, _Hook]:
    return {name: x for base in kind.__mro__ for name, x in vars(base).items() if isinstance(x, _Hook)}


def _writes(kind: type, name: str) -> bool:
    """Whether that class itself has it, as an attribute or as a field."""
    if name in vars(kind):
        return not isinstance(vars(kind)[name], _Hook)
    return name in vars(kind).get("__annotations__", ())


def _knows(owner: type, name: str) -> bool:
    """Whether that member, as this class defines it, is more than the default."""
    root, hook = _root(owner), _hooks(owner).get(name)
    if owner is root or _writes(owner, name) or hook is None:
        return owner is not root
    own, default = (inspect.getattr_static(vars(kind)[hook.part], name) for kind in (owner, root))
    return own is not default and not isinstance(own, Forwarded)


def _owner(kind: type, name: str) -> type:
    """The nearest class that defines this member, as a hook or by declaring its part."""
    hook = _hooks(kind).get(name)
    for base in kind.__mro__:
        if _writes(base, name) or (hook and _declares(base, hook.part)):
            return base
    raise AttributeError(name)


@functools.cache
def _with_hooks(part: type, hooks: tuple[str, ...]) -> type:
    return type(part.__name__, (part,), {name: _from_problem(name) for name in hooks}) if hooks else part


def _from_problem(name: str) -> property:
    return property(lambda part: getattr(part.problem, name))
