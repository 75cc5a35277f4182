"""What the subcommands share: KEY=VALUE words, and opening a policy under them."""

import contextlib
import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml

from onlineco.contract.aim import Aim
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, section, validated
from onlineco.core.user_code import find_target
from onlineco.learning.settings import assign
from onlineco.policies import descriptions
from onlineco.policies.saved import SavedPolicy
from onlineco.tables.source import TEXT_KEYS, DataSource, changed


def open_policy(options: Namespace, file: str | None = None) -> tuple[SavedPolicy, Task, DataSource]:
    """The policy, and the problem and table that it is to face, after the user's changes."""
    changes = parse_settings(options.settings, ("env", "data"))
    classes, features = _own_code(options)
    saved = SavedPolicy.read(options.policy, classes, features)
    description, data = descriptions.describe(saved.problem), dict(saved.data or {})
    if file is not None:
        changes["data"]["file"] = file
    if distribution := changes["env"].keys() & set(Task(saved.problem).inputs.distribution_keys):
        data["file"] = None  # a new distribution replaces the old one
        replaced = (
            Task(saved.problem).inputs.distribution_keys
            if "instance_seed" in distribution
            else ("instance_seed",)
        )
        description |= {key: None for key in replaced if key in description}
        if changes["data"].get("file") or options.command == "decide":
            warn_idle([f"env.{key}" for key in sorted(distribution)], "the arrivals are real ones")
    with section("env"):
        problem = descriptions.build(assign(description, changes["env"]), descriptions.among(classes))
    try:
        validated(DataSource, data, "data")
    except UserError as error:
        raise UserError(f"{options.policy}: {error}") from None
    if "holdout" in changes["data"]:
        warn_idle(["data.holdout"], "nothing is trained")
    task = replace(aim_for(options, saved).task(problem), obstacle=saved.task.obstacle)
    return saved, task, changed(data, changes["data"])


def aim_for(options: Namespace, saved: SavedPolicy) -> Aim:
    given = {key: getattr(options, key, None) for key in ("discount", "per")}
    return saved.aim._replace(**{key: x for key, x in given.items() if x is not None})


def open_rivals(options: Namespace) -> dict[str, SavedPolicy]:
    """Each is named by its path."""
    return {f"rival {path}": SavedPolicy.read(path, *_own_code(options)) for path in options.rival}


def _own_code(options: Namespace) -> tuple[list[Any], Any]:
    """The classes of the problem, and the features."""
    with section("--problem"):
        classes = [descriptions.find_class(target) for target in options.problem]
    with section("--features"):
        return classes, find_target(options.features) if options.features else None


def warn_idle(keys: Sequence[str], reason: str) -> None:
    if keys:
        print(
            f"Warning: {', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect, since {reason}.",
            file=sys.stderr,
        )


def parse_settings(words: Sequence[str], sections: Sequence[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {name: {} for name in sections}
    for word in words:
        key, equals, text = word.lstrip("+").partition("=")
        name, _, field = key.partition(".")
        if not (equals and field and name in found):
            raise UserError(
                f"cannot read {word!r}: expected {' or '.join(f'{s}.KEY=VALUE' for s in sections)}"
            )
        is_quoted = len(text) > 1 and text[0] == text[-1] in "'\""
        is_name = name == "data" and (field in TEXT_KEYS or field.startswith("columns.")) and text != "null"
        found[name][field] = (text[1:-1] if is_quoted else text) if is_name else _value(key, text)
    return found


def _value(key: str, text: str) -> Any:
    if text.startswith("{"):  # as `train` does, take {single:7} without the space that YAML needs
        text = re.sub(r"""("[^"]*"|'[^']*')|:(?! )""", lambda found: found[1] or ": ", text)
    for parse in (json.loads, yaml.safe_load):  # YAML alone would take 1e3 for text
        with contextlib.suppress(ValueError, yaml.YAMLError):
            return parse(text)
    raise UserError(f"{key}: cannot read {text!r}")
