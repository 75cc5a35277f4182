"""`onlineco decide`."""

import contextlib
import io
import math
import sys
from argparse import Namespace
from decimal import ROUND_CEILING, Context

from onlineco.cli.arguments import open_policy
from onlineco.core.errors import UserError, check_integer, counted
from onlineco.core.rng import MAX_SEED
from onlineco.serving.answers import priced_input
from onlineco.serving.desk import Desk
from onlineco.serving.stream import Reply, Stream


def run(options: Namespace) -> None:
    saved, task, source = open_policy(options)
    if options.seed is not None:
        check_integer("--seed", options.seed, 0, MAX_SEED)
    if options.record and not options.state:
        print("Warning: without --state, what is recorded is forgotten at the end.", file=sys.stderr)
    if options.price and not task.is_endless:
        priced_input(task)
    desk, faults = Desk(saved, task, options.seed, source.nested()), 0
    with contextlib.ExitStack() as stack:
        kept = None
        if options.state:
            from onlineco.serving.state_file import kept_in

            kept = stack.enter_context(kept_in(options.state, desk))
        text = io.TextIOWrapper(sys.stdin.buffer, encoding=source.encoding, newline="")
        stream = Stream(text, desk, source.after(saved.reading), options.price, options.record)
        stream.group = kept and kept.group
        names = stream.choices
        print(",".join(["row", *names, *["price"] * options.price]), flush=True)
        for row, cells in stream:
            try:
                word, price, has_changed = stream.reply(row, cells)
            except UserError as error:
                if not options.keep_going:
                    raise
                print(f"error: {error}", file=sys.stderr)
                (word, price, has_changed), faults = Reply("error"), faults + 1
            if kept and has_changed:  # first, so that no printed answer is forgotten
                kept.write(word, stream.group)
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
