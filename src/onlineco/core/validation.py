"""Settings and stored files are checked by pydantic. This puts its findings into one line."""

from typing import Any, TypeVar

import pydantic

from onlineco.core.errors import UserError

Model = TypeVar("Model", bound=pydantic.BaseModel)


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
