"""`onlineco decide`."""

import io
import sys
from argparse import Namespace

from onlineco.cli.arguments import open_policy
from onlineco.contract.problem import Problem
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
        else:
            numbers = table.numbers(row, cells)
            step = table.optional(problem.step_input, row, cells) if problem.step_input else {}
            try:
                answer = _in_words(problem, policy.decide(*numbers, **step))
            except UserError as error:
                raise UserError(f"standard input, row {row}: {error}") from None
        print(f"{row},{answer}", flush=True)


def _in_words(problem: Problem, answer: bool | int | None) -> str:
    if isinstance(answer, bool):
        return "accept" if answer else "reject"
    is_option = type(problem).answer is Problem.answer  # people count those from 1
    return "nobody" if answer is None else str(answer + is_option)
