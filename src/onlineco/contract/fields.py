"""A problem's fields, as the settings `env.*`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from onlineco.core.errors import SettingError


def stored_fields(kind: type) -> list[dataclasses.Field[Any]]:
    """Those that are settings. A table's rows are the user's data, and stay out of every file."""
    return [field for field in dataclasses.fields(kind) if field.init and field.metadata.get("stored", True)]


def check_keys(kind: type, settings: Mapping[str, Any]) -> None:
    known = [field.name for field in stored_fields(kind)]
    for key in settings:
        if key not in known:
            raise SettingError(f"{key} is not a setting of {kind.__name__}, which has {', '.join(known)}")
