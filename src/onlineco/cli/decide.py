"""`onlineco decide`."""

import io
import sys
from argparse import Namespace

from onlineco.cli.arguments import open_policy
from onlineco.core.errors import UserError, check_integer
from onlineco.core.rng import MAX_SEED
from onlineco.data.table import Table
from onlineco.serving.policy import Decider


def run(options: Namespace) -> None:
    saved, problem, source = open_policy(options)
    if options.seed is not None:
        check_integer("--seed", options.seed, 0, MAX_SEED)
    policy = Decider(saved, options.seed, problem)
    if not problem.input_names:
        raise UserError(f"{type(problem).__name__} needs `inputs`, the names of an arrival's entries")
    lines = io.TextIOWrapper(sys.stdin.buffer, encoding=source.encoding, newline="")
    table = Table(lines, "standard input", source.columns(problem), source.decimal)
    print("row,decision", flush=True)
    for row, cells in table:
        if source.skip_missing and table.is_incomplete(cells):
            answer = "skipped"
        elif problem.options == 1:
            answer = "accept" if policy.decide(*table.numbers(row, cells)) else "reject"
        else:
            choice = policy.decide(*table.numbers(row, cells))
            answer = "nobody" if choice is None else str(choice + 1)
        print(f"{row},{answer}", flush=True)
