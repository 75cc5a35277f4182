"""Settings and stored files are checked by pydantic. This puts its findings into one line."""

from typing import Any, TypeVar

import pydantic

from onlineco.core.errors import UserError

Model = TypeVar("Model", bound=pydantic.BaseModel)


class Checked(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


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
            raise UserError(f"{key}{' ' if text.startswith('must') else '.' * bool(key)}{text}")
        case "model_type" | "dict_type":
            message = "Input should be a group of settings"
    raise UserError(f"{key} {message.replace('Input should', 'must')}, not {error['input']!r:.60}")
