"""The subcommands other than `train`."""

import dataclasses
import io
import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from onlineco.contract.problem import Problem, TableProblem
from onlineco.core.errors import SettingError, UserError, check_integer, check_number, section
from onlineco.core.rng import MAX_SEED
from onlineco.data.source import DataSource
from onlineco.data.table import Table
from onlineco.evaluation.checker import check_problem
from onlineco.report import terminal
from onlineco.serving import specs
from onlineco.serving.saved import Policy, SavedPolicy
from onlineco.storage import records

_DISTRIBUTION_KEYS = ("record_probs", "size_weights", "value_weights", "instance_seed")


def report(options: Namespace) -> None:
    from onlineco.report.build import build_report

    with terminal.logging_to_console():
        print(f"The report is {build_report(options.folder)}")


def decide(options: Namespace) -> None:
    saved, problem, source = _open_policy(options)
    if options.seed is not None:
        check_integer("--seed", options.seed, 0, MAX_SEED)
    policy = Policy(saved, options.seed, problem)
    lines = io.TextIOWrapper(sys.stdin.buffer, encoding=source.encoding, newline="")
    table = Table(lines, "standard input", *source.headings(problem), source.decimal)
    print("row,decision", flush=True)
    for record in table:
        table.learn_mark(record)
        choice = policy.decide(*table.numbers(record))
        if problem.options == 1:
            answer = "accept" if choice else "reject"
        else:
            answer = "nobody" if choice is None else str(choice + 1)
        print(f"{record.row},{answer}", flush=True)


def evaluate(options: Namespace) -> None:
    from onlineco.evaluation import scoring

    check_integer("--episodes", options.episodes, 1, 10**7)
    check_integer("--seed", options.seed, 0, MAX_SEED)
    saved, problem, source = _open_policy(options)
    if options.data is not None:
        source = dataclasses.replace(source, file=options.data)
    if source.file is None:
        basis, theta = saved.on(problem)
        scores = scoring.simulated(problem, basis, theta, options.episodes, options.seed)
    else:
        rows = source.read(problem)
        if len(rows) < problem.n:
            raise UserError(
                f"{source.file} has {len(rows):,} rows, fewer than the env.n={problem.n} of one run"
            )
        assert isinstance(problem, TableProblem)
        # A policy trained on histograms sees sizes and values as they are, whatever the table's scale.
        scales = {key: 1.0 for key in ("size_scale", "value_scale") if getattr(problem, key, 1) is None}
        problem = dataclasses.replace(problem, **scales).with_rows(rows)  # type: ignore[arg-type]
        basis, theta = saved.on(problem)
        if options.resample:
            scores = scoring.simulated(problem, basis, theta, options.episodes, options.seed)
        else:
            scores = scoring.on_table(problem, basis.policy(theta), rows)
        scores.notes.append(f"Rules with a parameter were fitted on all of {source.file}.")
        if saved.data and saved.data.get("file") == str(Path(str(source.file)).resolve()):
            scores.notes.append("The policy was trained on this table; summary.json has its held-out scores.")
    if options.json:
        print(json.dumps(records.strict(scores.as_json()), indent=2))
    else:
        terminal.show_scores(type(problem).__name__, scores.as_json())


def check(options: Namespace) -> None:
    fields = _parse_settings(options.settings, ("env",))["env"]
    with section("env"):
        problem = specs.build(specs.find_class(options.problem), {"n": 20, **fields})
    for advice in check_problem(problem):
        print(f"advice: {advice}")
    print(f"{type(problem).__name__} is ready to train.")


def theorem7(options: Namespace) -> None:
    from onlineco.problems.secretary.theorem7 import CASES, Comparison, compare
    from onlineco.report.theorem7 import write_theorem7

    check_integer("--max-n", options.max_n, 10, 2000)
    check_number("--threshold", options.threshold, 0, 1)
    sizes = sorted({max(5, options.max_n * k // 10) for k in range(1, 11)})
    rows = [compare(case, n, options.threshold) for case in CASES for n in sizes]
    cells = [[row.case, str(row.n), *(f"{x:.3f}" for x in row[2:])] for row in rows]
    terminal.show_table("Theorem 7's k beside the computed κ at θ = 0", list(Comparison._fields), cells)
    print(f"The figure is {write_theorem7(rows, options.folder)}")


def _open_policy(options: Namespace) -> tuple[SavedPolicy, Problem, DataSource]:
    """The policy, and the problem and table that it is to face, after the user's changes."""
    changes = _parse_settings(options.settings, ("env", "data"))
    with section("--problem"):
        kind = specs.find_class(options.problem) if options.problem else None
    saved = SavedPolicy.read(options.policy, kind)
    description, data = specs.describe(saved.problem), dict(saved.data or {})
    if changes["env"].keys() & _DISTRIBUTION_KEYS:  # a new distribution replaces the old one
        data["file"] = None
        replaced = _DISTRIBUTION_KEYS if "instance_seed" in changes["env"] else ("instance_seed",)
        description |= {key: None for key in replaced if key in description}
    with section("env"):
        problem = specs.build(type(saved.problem), description | changes["env"])
    with section("data"):
        for key in changes["data"].keys() - vars(DataSource()).keys():
            raise SettingError(f"{key} is not a setting")
        return saved, problem, DataSource(**data | changes["data"])


def _parse_settings(words: Sequence[str], sections: Sequence[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {name: {} for name in sections}
    for word in words:
        key, equals, text = word.lstrip("+").partition("=")
        name, _, field = key.partition(".")
        if not (equals and field and name in found):
            raise UserError(
                f"cannot read {word!r}: expected {' or '.join(f'{s}.KEY=VALUE' for s in sections)}"
            )
        found[name][field] = _parse_value(key, text)
    return found


def _parse_value(key: str, text: str) -> Any:
    for parse in (json.loads, yaml.safe_load):  # YAML alone would take 1e3 for text
        try:
            return parse(text)
        except (ValueError, yaml.YAMLError):
            continue
    raise UserError(f"{key}: cannot read {text!r}")
