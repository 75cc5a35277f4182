"""Lets each member of a part be written on the problem itself, and be read there.

So `problem.optimum()` reaches the problem's `Answers`, and a problem that defines `optimum` has `Answers`
that call it. A *hook* is such a name on the problem.
"""

import functools
import inspect
import weakref
from typing import Any


class Part:
    """Something optional that a problem may have. A problem names the class, and is its `problem`."""

    def __init__(self, problem: Any) -> None:
        self.problem = problem


def part_of(problem: Any, name: str) -> Any:
    """The part that the problem's class declares under `name`, with any hooks in place of its members."""
    kind: type = type(problem)
    hooks = (member for member, hook in _hooks(kind).items() if hook.part == name)
    written = tuple(member for member in hooks if _writes(_owner(kind, member), member))
    return _with_hooks(vars(_declarer(kind, name))[name], written)(problem)


def is_changed(thing: Any, base: type, *members: str) -> bool:
    """Whether the class of `thing` has its own version of any of these members of `base`."""
    return any(
        inspect.getattr_static(type(thing), name) is not inspect.getattr_static(base, name)
        for name in members
    )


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


_DYNAMICS = ("start", "arrive", "step", "must_accept", "options", "long_run")
# What a class knows about its own problem, and the methods that this knowledge rests on.
_RESTS_ON = {
    "optimum": _DYNAMICS,
    "upper_bound": _DYNAMICS,
    "hindsight": _DYNAMICS,
    "fast_math": _DYNAMICS,
    "policy_picture": (*_DYNAMICS, "observe"),
    "observation_bounds": (*_DYNAMICS, "observe"),
    "exact_model": (*_DYNAMICS, "observe", "eligible"),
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
        for hook, methods in _RESTS_ON.items():
            owner = _owner(cls, hook)
            changed = [name for name in methods if getattr(cls, name) is not getattr(owner, name, None)]
            if changed and issubclass(owner, root) and _knows(owner, hook):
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


def fits_dynamics(problem: Any, part: str) -> bool:
    """Whether the class that declares this part has the problem's own `start` and `step`."""
    return not is_changed(problem, _declarer(type(problem), part), "start", "step")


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
    return own is not default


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
