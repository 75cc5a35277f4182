"""The subcommands besides `train` and `decide`. Each imports what only it needs."""

import json
from argparse import Namespace

from onlineco.cli.arguments import aim_for, open_policy, open_rivals, parse_settings, warn_idle
from onlineco.contract.aim import Aim
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer, check_number, section, validated
from onlineco.core.rng import MAX_SEED
from onlineco.evaluation.lineup import LEARNED, Lineup
from onlineco.learning.checker import check_with
from onlineco.learning.settings import FeatureChoice, assign
from onlineco.policies import descriptions, records
from onlineco.policies.features import FeatureSet
from onlineco.report import terminal
from onlineco.report.terminal import logging_to_console


def check(options: Namespace) -> None:
    settings = parse_settings(options.settings, ("env", "features"))
    with section("env"):
        problem = descriptions.build(assign({"_target_": options.problem, "n": 20}, settings["env"]))
    choices = []
    if settings["features"]:
        chosen = validated(
            FeatureChoice, {"kind": "polynomial", "degree": None, **settings["features"]}, "features"
        )
        own = (
            None if isinstance(chosen.kind, str) else descriptions.part_from(chosen.kind, "features.kind")[1]
        )
        choices.append(FeatureSet(chosen.kind, chosen.degree, own))
    for advice in check_with(Task(problem), *choices):
        print(f"advice: {advice}")
    print(f"{type(problem).__name__} is ready to train.")


def evaluate(options: Namespace) -> None:
    from onlineco.evaluation import scoring

    given = {
        key: value for key in ("episodes", "seed", "device") if (value := getattr(options, key)) is not None
    }
    how = scoring.Simulation(**given, resample=options.resample)
    check_integer("--episodes", 1 if how.episodes is None else how.episodes, 1, 10**7)
    check_integer("--seed", how.seed, 0, MAX_SEED)
    saved, task, source = open_policy(options, options.data)
    if source.file is None:
        keys = [word.partition("=")[0] for word in options.settings if word != "data.file=null"]
        idle = [key for key in keys if key.startswith("data.")]
        warn_idle(["--resample", *idle] if how.resample else idle, "there is no table")
    elif not how.resample:
        warn_idle([f"--{key}" for key in given], "a table is replayed; add --resample")
    scores = scoring.score(
        Lineup({LEARNED: saved, **open_rivals(options)}, aim_for(options, saved)), task, source, how
    ).as_json()
    if options.json:
        print(json.dumps(records.strict(scores), indent=2))
    else:
        terminal.show_scores(task.name, scores)


def explain(options: Namespace) -> None:
    from onlineco.report.explanation import explanation_of

    print(explanation_of(*open_policy(options), options.leaves))


def export(options: Namespace) -> None:
    from onlineco.serving.export import export as write

    saved, task, _ = open_policy(options)
    write(saved, task, options.file.expanduser())


def report(options: Namespace) -> None:
    from onlineco.report.build import build_report

    with section("--problem"):
        classes = [descriptions.find_class(target) for target in options.problem]
    changes = parse_settings(options.settings, ("env",))["env"]
    if (options.today or changes) and not options.state:
        raise UserError("--today and env.* are for the prices, which need --state")
    state = options.state and options.state.expanduser()
    with logging_to_console():
        print(f"The report is {build_report(options.folder, classes, state, options.today, changes)}")


_MEASURES = {
    "total": "expected total reward",
    "discounted total": "expected discounted reward",
    "chance": "chance of the target",
}


def solve(options: Namespace) -> None:
    from onlineco.evaluation.solving import solved

    settings = parse_settings(options.settings, ("env",))
    with section("env"):
        problem = descriptions.build(assign({"_target_": options.problem}, settings["env"]))
    saved, summary = solved(problem, Aim(options.target, options.discount, per=options.per))
    measure = summary["measure"]
    print(f"The optimal {_MEASURES.get(measure, f'reward {measure}')} is {summary['value']:.9g}.")
    print(f"Solving took {summary['seconds']:.1f} s, for {summary['states']:,} states.")
    if options.save:
        saved.write(options.save)
        print(f"The policy is {options.save}")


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
