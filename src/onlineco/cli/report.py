"""`onlineco report`."""

from argparse import Namespace

from onlineco.core.console import logging_to_console
from onlineco.core.errors import UserError, section
from onlineco.report.build import build_report
from onlineco.serving import descriptions


def run(options: Namespace) -> None:
    with section("--problem"):
        classes = [descriptions.find_class(target) for target in options.problem]
    if options.today and not options.state:
        raise UserError("--today is for the prices, which need --state")
    state = options.state and options.state.expanduser()
    with logging_to_console():
        print(f"The report is {build_report(options.folder, classes, state, options.today)}")
