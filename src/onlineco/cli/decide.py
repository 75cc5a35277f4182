"""`onlineco decide`."""

import contextlib
import io
import math
import sys
from argparse import Namespace
from decimal import ROUND_CEILING, Context
from typing import Any

from onlineco.cli.arguments import open_policy
from onlineco.core.errors import UserError, check_integer, counted
from onlineco.core.rng import MAX_SEED
from onlineco.serving.answers import priced_input
from onlineco.serving.desk import Desk
from onlineco.serving.stream import Stream


def run(options: Namespace) -> None:
    saved, task, source = open_policy(options)
    if options.seed is not None:
        check_integer("--seed", options.seed, 0, MAX_SEED)
    if options.record and not options.state:
        print("Warning: without --state, what is recorded is forgotten at the end.", file=sys.stderr)
    if options.price and not task.is_endless:
        priced_input(task)
    desk, faults = Desk(saved, task, options.seed, source.nested()), 0
    desk.ledger.simulates = options.simulate
    with contextlib.ExitStack() as stack:
        held: Any = contextlib.nullcontext
        if options.state:
            from onlineco.serving.state_file import StateFile

            kept = StateFile(options.state, desk)
            if kept.open():  # a kill can fall between storing an answer and printing it
                print(
                    f"Continuing after {desk.decided:,} decisions; the last was {desk.last}.", file=sys.stderr
                )
            stack.callback(kept.close)
            held = kept.held
        text = io.TextIOWrapper(sys.stdin.buffer, encoding=source.encoding, newline="")
        stream = Stream(text, desk, source.after(saved.reading), options.price, options.record)
        names = stream.choices
        print(",".join(["row", *names, *["price"] * options.price]), flush=True)
        for row, cells in stream:
            try:
                with held():  # so an answer is on disk before it is printed
                    word, price = stream.reply(row, cells)
                    desk.last = word if desk.unstored else desk.last
            except UserError as error:
                if not options.keep_going:
                    raise
                print(f"error: {error}", file=sys.stderr)
                word, price, faults = "error", None, faults + 1
            if len(names) > 1 and "," not in word:  # it is no decision
                word += "," * (len(names) - 1)
            sys.stdout.write(f"{row},{word},{_in_digits(price)}\n" if options.price else f"{row},{word}\n")
            sys.stdout.flush()
    if faults:
        raise UserError(f"{counted(faults, 'row')} could not be decided")


def _in_digits(price: float | None) -> str:
    """Rounded up, so that offering it is enough. Empty if no value would do."""
    if price is None or price == math.inf:
        return ""
    return f"{float(Context(6, ROUND_CEILING).create_decimal(repr(price))):.15g}"
