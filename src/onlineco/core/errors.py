"""Errors that are the user's to fix, and the checks that raise them."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import pydantic

from onlineco import ops

Given = ParamSpec("Given")
Result = TypeVar("Result")
Model = TypeVar("Model", bound=pydantic.BaseModel)


class UserError(ValueError):
    """A mistake in settings or files. Commands show it as one line, with no traceback."""


class Uncompilable(UserError):
    """Valid Python, which only the interpreter can play."""


class Unconfirmed(Uncompilable):
    """Compiled code has failed. Only Python can tell whether that is the user's mistake."""


class OutsideRandomness(UserError):
    pass


def all_of(errors: Sequence[Exception]) -> UserError:
    """One error that lists them. After something that does not compile, the others may be mere echoes."""
    kinds = (kind for kind in (OutsideRandomness, Uncompilable) if any(isinstance(x, kind) for x in errors))
    lines = (line for error in errors for line in str(error).splitlines())
    first = type(errors[0]) if errors and isinstance(errors[0], UserError) else UserError
    return next(kinds, first)("\n".join(dict.fromkeys(lines)))


class SettingError(UserError):
    """A bad value. The message starts with the name of its key."""


@contextmanager
def section(name: str, kind: type[UserError] = UserError) -> Iterator[None]:
    """Name the config section in setting errors: a problem knows `n`, its user typed `env.n`."""
    try:
        yield
    except SettingError as error:
        raise kind(f"{name}.{error}") from None


def without_traceback(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """For an entry point. The user's mistake has its place in its message, and ours would only hide that."""

    @functools.wraps(function)
    def called(*arguments: Given.args, **named: Given.kwargs) -> Result:
        try:
            return function(*arguments, **named)
        except UserError as error:
            raise error.with_traceback(None) from None

    return called


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def check_integer(key: str, value: Any, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SettingError(f"{key} must be a whole number from {low:,} to {high:,}, not {value!r}")


def check_number(key: str, value: Any, low: float, high: float) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and math.isfinite(value)):
        raise SettingError(f"{key} must be a number from {low:g} to {high:g}, not {value!r}")


def check_numbers(key: str, values: Any, low: float, high: float) -> None:
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise SettingError(f"{key} must be a list of numbers, not {values!r}")
    for index, value in enumerate(values):
        check_number(f"{key}[{index}]", value, low, high)


def check_choice(key: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"{key} must be one of {', '.join(choices)}, not {value!r}")


def expect_tuple(name: str, value: Any, length: int | None = None, why: str = "") -> Any:
    """What the method `name` gave, as a tuple or an array."""
    if not isinstance(value, tuple | list | ops.Array):
        raise UserError(f"{name} must give a tuple; write (x,) for a single value")
    if length is not None and len(value) != length:
        raise UserError(f"{name} must give {length} values ({why}), not {len(value)}")
    return tuple(value) if isinstance(value, list) else value


class Checked(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    def nested(self) -> dict[str, Any]:
        """As dictionaries. Unlike `model_dump`, this leaves a user's own objects as they are."""
        return {key: value.nested() if isinstance(value, Checked) else value for key, value in self}


def validated(model: type[Model], content: Any, *prefix: str) -> Model:
    try:
        return model.model_validate(content)
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    key, message = ".".join(map(str, (*prefix, *error["loc"]))), error["msg"]
    match error["type"]:
        case "extra_forbidden":
            raise UserError(f"{key} is not a setting")
        case "missing":
            raise UserError(f"{key} needs a value")
        case "value_error":  # a check of our own, which starts with the key within its group
            text = message.removeprefix("Value error, ")
            separator = " " if text.startswith("must") else "." if key else ""
            raise UserError(f"{key}{separator}{text}")
        case "model_type" | "dict_type":
            message = "Input should be a group of settings"
    raise UserError(f"{key} {message.replace('Input should', 'must')}, not {error['input']!r:.60}")
