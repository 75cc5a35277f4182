"""Reads a problem's members. Each has one home: the problem itself, or one of its parts.

A field may have any name. It never stands for a method, and it stands for data only if it has that type.
"""

import dataclasses
import difflib
import inspect
import numbers
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from onlineco.core.errors import SettingError, UserError
from onlineco.core.user_code import is_ours, names_in

DYNAMICS = ("start", "arrive", "step", "must_accept", "options", "long_run")
# What a class knows about its own problem, and the members that this knowledge rests on.
RESTS_ON = {
    **dict.fromkeys(("optimum", "upper_bound", "hindsight", "fast_math"), DYNAMICS),
    **dict.fromkeys(("policy_picture", "observation_bounds"), (*DYNAMICS, "observe")),
    **dict.fromkeys(("terms", "checked", "note", "without"), ("start", "step")),
    "exact_model": (*DYNAMICS, "observe", "eligible"),
}
_TYPES: tuple[Any, ...] = (bool, numbers.Real, tuple | list, str | None)
_COMMON_WORDS = ("threshold", "terms", "note")  # parts' members, which a problem's helpers may be called too
_OF_RESERVATIONS = {"length_input", "may_be_cancelled", "goes_by_date"}
# The names that other libraries use, and others that come to mind first.
_SYNONYMS = {
    **dict.fromkeys(("actions", "action_space", "n_actions", "num_actions", "choices"), "options"),
    **dict.fromkeys(("reset", "initial_state"), "start"),
    **dict.fromkeys(("action_mask", "action_masks", "valid_actions"), "eligible"),
    "observation": "observe",
    "input_names": "inputs",
}


class Part:
    """Something optional that a problem may have. A problem names the class, and is its `problem`."""

    internal: ClassVar[tuple[str, ...]] = ()  # members that are ours alone

    def __init__(self, problem: Any) -> None:
        self.problem = problem

    def has_own(self, method: str) -> bool:
        """Whether it is more than the default."""
        return _function_of(getattr(self, method)) is not getattr(_base_of(type(self)), method)


def members_of(part: type[Part]) -> set[str]:
    """Those that we define. A user's part may have helpers of any name."""
    ours = (base for base in part.__mro__ if base.__module__.startswith("onlineco.contract."))
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    return names - {*part.internal, *vars(Part)}


def part_of(problem: Any, name: str) -> Any:
    """The part that the problem's class names, less what does not hold for that class."""
    kind: type = type(problem)
    owner = next(base for base in kind.__mro__ if _is_a_part(vars(base).get(name)))
    part, default = vars(owner)[name], _base_of(vars(owner)[name])
    _check_homes(problem, name, part)
    outdated = {x: inspect.getattr_static(default, x) for x in members_of(part) if _changed(kind, owner, x)}
    if "optimum" in outdated and part(problem).has_own("optimum"):
        changed, whose = _changed(kind, owner, "optimum")[0], owner.__name__
        outdated["why_no_optimum"] = f"{kind.__name__} changes `{changed}`, so {whose}'s does not hold"
    return (type(part.__name__, (part,), outdated) if outdated else part)(problem)


def member_of(problem: Any, name: str) -> Any:
    """One of the problem's own, or the default if a field has merely taken its name or it does not hold."""
    kind: type = type(problem)
    default = inspect.getattr_static(_root_of(kind), name)
    is_outdated = _changed(kind, next(base for base in kind.__mro__ if _writes(base, name)), name)
    if inspect.isfunction(default):
        return (default if is_outdated else _definition(kind, name)).__get__(problem, kind)
    found = getattr(problem, name)
    is_listing = (
        name == "options" and isinstance(found, Collection) and not isinstance(found, str) and len(found)
    )
    is_other = name in problem.__dataclass_fields__ and not (is_listing or _is_like(found, default))
    return default if is_outdated or is_other else found


def defines(problem: Any, method: str) -> bool:
    """Whether the problem has more than the default."""
    return _function_of(member_of(problem, method)) is not getattr(_root_of(type(problem)), method)


def stored_fields(kind: type) -> list[dataclasses.Field[Any]]:
    """Those that are the settings `env.*`. A table's rows are the user's data, and stay out of every file."""
    return [field for field in dataclasses.fields(kind) if field.init and field.metadata.get("stored", True)]


def check_keys(kind: type, settings: Mapping[str, Any]) -> None:
    known = [field.name for field in stored_fields(kind)]
    for key in settings:
        if key not in known:
            raise SettingError(f"{key} is not a setting of {kind.__name__}, which has {', '.join(known)}")


def check_spelling(problem: Any) -> None:
    """Refuses what looks like a member that the problem lacks, unless it is a field or a helper in use."""
    kind: type = type(problem)
    written = {name: x for base in _users(kind) for name, x in vars(base).items() if not name.startswith("_")}
    members = (x for base in _users(kind) for x in vars(base).values())
    used = {name for x in members for name in names_in(getattr(x, "fget", getattr(x, "func", x)))}
    known = [name for name in vars(_root_of(kind)) if not name.startswith("_")]
    for name in written.keys() - {*known, *problem.__dataclass_fields__}:
        near = [] if name in used or name.isupper() else difflib.get_close_matches(name, known, 1, 0.8)
        near = [x for x in near if x.islower() or _is_a_part(written[name])]
        meant = _SYNONYMS.get(name) or next(iter(near), None)
        if meant and not any(
            _writes(base, meant) for base in kind.__mro__[:-1] if base is not _root_of(kind)
        ):
            raise UserError(
                f"{kind.__name__} has `{name}`, which onlineco does not read; "
                f"call it `{meant}` or, if it is your own, `_{name}`"
            )


def _check_homes(problem: Any, name: str, part: type[Part]) -> None:
    kind, default = type(problem), _base_of(part)(problem)
    for member in sorted(members_of(part) - set(_COMMON_WORDS)):
        if not any(_writes(base, member) for base in _users(kind)):
            continue
        own, usual = getattr(problem, member), getattr(default, member, None)
        if callable(own) if callable(getattr(part, member)) else _is_like(own, usual):
            raise UserError(
                f"`{member}` belongs in a subclass of kit.{name}, which {kind.__name__} names as in "
                f"`{name} = My{name}`; if it is your own, rename it"
            )
    if any({"inputs", "input_names"} & vars(base).keys() for base in _users(part)):
        raise UserError(f"the inputs' names belong on {kind.__name__} itself, as `inputs`")
    if any(_OF_RESERVATIONS & vars(base).keys() for base in _users(part)):
        raise UserError(
            "lengths, ends and cancellations are read for problems.Reservations alone; subclass that"
        )


def _changed(kind: type, owner: type, member: str) -> list[str]:
    """What that member of `owner` rests on, and `kind` has changed. A mixin's holds for any problem."""
    grounds = getattr(owner, "_rests_on", {}).get(member, ())
    return [name for name in grounds if _definition(kind, name) is not _definition(owner, name)]


def _definition(kind: type, name: str) -> Any:
    found = [vars(base)[name] for base in kind.__mro__ if name in vars(base)]
    is_method = inspect.isfunction(found[-1])
    return next(x for x in found if hasattr(x, "__get__")) if is_method else found[0]


def _is_like(value: Any, usual: Any) -> bool:
    kind = next((kind for kind in _TYPES if isinstance(usual, kind)), object)
    return isinstance(value.item() if hasattr(value, "item") and not value.ndim else value, kind)


def _writes(kind: type, name: str) -> bool:
    """Whether that class itself has it, as an attribute or as a field."""
    return name in vars(kind) or name in vars(kind).get("__annotations__", ())


def _function_of(method: Any) -> Any:
    return getattr(method, "__func__", method)


def _users(kind: type) -> list[type]:
    return [base for base in kind.__mro__[:-1] if not is_ours(base.__module__)]


def _is_a_part(found: Any) -> bool:
    """A class may also use a part's name for something of its own."""
    return isinstance(found, type) and issubclass(found, Part)


def _base_of(part: type) -> Any:
    return next(base for base in part.__mro__ if Part in base.__bases__)


def _root_of(kind: type) -> type:
    """`Problem` itself."""
    return next(base for base in reversed(kind.__mro__) if "_rests_on" in vars(base))
