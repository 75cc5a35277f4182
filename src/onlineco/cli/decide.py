"""`onlineco decide`."""

import contextlib
import io
import math
import sys
from argparse import Namespace
from decimal import ROUND_CEILING, Context
from typing import Any

from onlineco.cli.arguments import open_policy
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer, counted
from onlineco.core.rng import MAX_SEED
from onlineco.data import dates
from onlineco.data.headings import place_of
from onlineco.data.rows import calendar_group
from onlineco.data.source import DataSource
from onlineco.data.table import Column
from onlineco.serving.policy import Decider


def run(options: Namespace) -> None:
    saved, task, source = open_policy(options)
    if options.seed is not None:
        check_integer("--seed", options.seed, 0, MAX_SEED)
    policy, faults = Decider(saved, options.seed, task), 0
    with contextlib.ExitStack() as stack:
        kept = None
        if options.state:
            from onlineco.serving.state_file import kept_in

            kept = stack.enter_context(kept_in(options.state, policy))
        stream = _Stream(policy, task, source, options.price, kept and kept.group)
        print("row,decision,price" if options.price else "row,decision", flush=True)
        for row, cells in stream.table:
            try:
                answer, price = stream.answer(row, cells)
            except UserError as error:
                if not options.keep_going:
                    raise
                print(f"error: {error}", file=sys.stderr)
                answer, price, faults = "error", "", faults + 1
            if kept and answer not in ("error", "skipped"):  # first, so that no printed answer is forgotten
                kept.write(answer, stream.group)
            sys.stdout.write(f"{row},{answer},{price}\n" if options.price else f"{row},{answer}\n")
            sys.stdout.flush()
    if faults:
        raise UserError(f"{counted(faults, 'row')} could not be decided")


class _Stream:
    def __init__(self, policy: Decider, task: Task, source: DataSource, with_price: bool, group: Any) -> None:
        self.policy, self.source, self.with_price, self.group = policy, source, with_price, group
        self.step_input, self.counts_from_1 = task.inputs.step_input, task.inputs.answers_with_options
        lines = io.TextIOWrapper(sys.stdin.buffer, encoding=source.encoding, newline="")
        step = [Column(self.step_input, is_optional=True)] if self.step_input else []
        self.table = table = source.table(lines, "standard input", task, *step)
        self.group_place = (
            place_of(table.header, table.source, source.group, True)[0] if source.group else None
        )

    def answer(self, row: int, cells: list[str] | UserError) -> tuple[str, str]:
        """And the price, if it is wanted."""
        if isinstance(cells, UserError):
            raise cells
        if self.source.skip_missing and self.table.is_incomplete(cells):
            return "skipped", ""
        values = self.table.values(row, cells)
        step = {self.step_input: values.pop()} if self.step_input else {}
        if self.group_place is not None:
            self._enter_group(row, cells[self.group_place].strip())
        try:
            price = _in_digits(self.policy.price(*values)) if self.with_price else ""
            return _in_words(self.policy.decide(*values, **step), self.counts_from_1), price
        except UserError as error:
            raise self.table.fault(row, error) from None

    def _enter_group(self, row: int, cell: str) -> None:
        label: Any = cell
        if not cell or dates.are_dates([cell]):
            column = Column(str(self.source.group), time_unit=1.0)
            label = int(calendar_group(self.table.value(row, column, cell, is_date=True), self.source.per))
            if isinstance(self.group, int) and label < self.group:  # its budget would be handed out again
                raise self.table.fault(row, f"{column.heading} is {cell}, whose group is over")
        if self.group not in (None, label):
            self.policy.reset()
        self.group = label


def _in_words(answer: bool | int | None, counts_from_1: bool) -> str:
    if isinstance(answer, bool):
        return "accept" if answer else "reject"
    if answer is None:
        return "nobody"
    return str(answer + 1 if counts_from_1 else answer)


def _in_digits(price: float) -> str:
    """Rounded up, so that offering it is enough. Empty if no value would do."""
    rounded = Context(6, ROUND_CEILING).create_decimal(repr(price))
    return "" if price == math.inf else f"{float(rounded):.15g}"
