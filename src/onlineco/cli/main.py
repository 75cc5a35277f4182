"""The `onlineco` command. Each subcommand imports only what it needs, so that `decide` starts at once."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from onlineco.cli import commands, decide
from onlineco.core.errors import UserError
from onlineco.report.terminal import tolerate_narrow_encodings


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    tolerate_narrow_encodings()
    try:
        if arguments and arguments[0] == "train":  # Hydra has its own grammar
            from onlineco.experiment import app

            app.main(arguments[1:])
        else:
            options, rest = _parser().parse_known_args(arguments)
            if rest and (not hasattr(options, "settings") or any(word.startswith("-") for word in rest)):
                raise UserError(f"unknown argument {rest[0]}")
            if rest:  # argparse gives up on settings that follow an option
                options.settings += rest
            (decide.run if options.command == "decide" else getattr(commands, options.command))(options)
    except UserError as error:
        raise SystemExit(f"error: {error}") from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        raise SystemExit(141) from None
    except OSError as error:
        raise SystemExit(f"error: {error.strerror}: {error.filename}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="onlineco", description="Learn and use online decision rules.")
    parsers = parser.add_subparsers(dest="command", required=True)
    parsers.add_parser("train", help="train a policy; takes Hydra overrides")

    report = parsers.add_parser("report", help="figures, a table and a page for the runs below a folder")
    report.add_argument("folder", type=Path)
    report.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="changes to env.*, for the prices")
    report.add_argument(
        "--problem",
        metavar="FILE.py:CLASS",
        action="append",
        default=[],
        help="to draw the policies of a problem that is not built in",
    )
    report.add_argument(
        "--state", metavar="FILE", type=Path, help="add the coming prices, from `decide`'s state"
    )
    report.add_argument(
        "--today", metavar="TIME", help="for those prices (default: that of the last request)"
    )

    evaluate = parsers.add_parser("evaluate", help="score a saved policy beside the textbook rules")
    deciding = parsers.add_parser("decide", help="answer CSV rows on standard input, one by one")
    explain = parsers.add_parser("explain", help="a short rule in words, with what it loses")
    export = parsers.add_parser("export", help="write a policy as one file of plain Python")
    for command in (evaluate, deciding, explain, export):
        command.add_argument("policy", type=Path, help="policy.json, or its run folder")
        if command is export:
            command.add_argument("file", type=Path, help="such as rule.py")
        command.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="changes to env.* or data.*")
        command.add_argument(
            "--problem",
            metavar="FILE.py:CLASS",
            action="append",
            default=[],
            help="for a problem that is not built in; repeat it for a wrapper and what it wraps",
        )
        command.add_argument("--features", metavar="FILE.py:NAME", help="for features that are not built in")
    evaluate.add_argument("--data", metavar="FILE", help="replay this table")
    evaluate.add_argument(
        "--resample", action="store_true", help="draw episodes from the table, as training does"
    )
    evaluate.add_argument(
        "--episodes", type=int, help="how many to simulate (default 262,144, or fewer if they are long)"
    )
    evaluate.add_argument(
        "--rival", metavar="POLICY", type=Path, action="append", default=[], help="another policy to compare"
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON instead of a table")
    evaluate.add_argument("--seed", type=int, help="for the simulated episodes (default 0)")
    evaluate.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), help="where to simulate them (default auto)"
    )
    explain.add_argument("--leaves", type=int, default=12, help="the most cases (default %(default)s)")
    deciding.add_argument(
        "--record",
        action="store_true",
        help="take over the decisions in the column `decision`; without that column, accept every row",
    )
    deciding.add_argument("--seed", type=int, help="draw the actions, instead of taking the likeliest")
    deciding.add_argument(
        "--state",
        metavar="FILE",
        type=Path,
        help="keep what was handed out here, across restarts and processes",
    )
    deciding.add_argument("--simulate", action="store_true", help="draw the outcomes that are not reported")
    deciding.add_argument(
        "--keep-going", action="store_true", help="answer a bad row with `error`, and go on"
    )
    deciding.add_argument(
        "--price", action="store_true", help="add the least value that would have been accepted"
    )

    check = parsers.add_parser("check", help="say what is wrong with a problem of your own")
    check.add_argument("problem", metavar="FILE.py:CLASS")
    check.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="as in env.n=50 or features.degree=2")

    solve = parsers.add_parser("solve", help="find the exact optimum of a finite problem, and its policy")
    solve.add_argument(
        "problem", metavar="FILE.py:CLASS", help="or a name such as onlineco.problems.Secretary"
    )
    solve.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="its fields, as in env.n=50")
    solve.add_argument("--target", type=float, help="maximise the chance that the total reward reaches this")
    for command in (evaluate, solve):
        command.add_argument(
            "--discount", type=float, help="what a reward is worth if it comes one step later"
        )
        command.add_argument("--per", metavar="MEASURE", help="count a long run's reward for each unit of it")
    solve.add_argument("--save", metavar="FILE", type=Path, help="write the policy, for evaluate and decide")

    theorem = parsers.add_parser("theorem7", help="Theorem 7's formulas beside the computed κ, as n grows")
    theorem.add_argument("folder", type=Path, help="where to write the table and the figure")
    theorem.add_argument("--max-n", type=int, default=200)
    theorem.add_argument("--threshold", type=float, default=0.3, help="the sampler's q (default %(default)s)")
    return parser
