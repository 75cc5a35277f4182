"""`onlineco export`."""

from argparse import Namespace

from onlineco.cli.arguments import open_policy
from onlineco.export.file import export


def run(options: Namespace) -> None:
    saved, task, _ = open_policy(options)
    export(saved, task, options.file.expanduser())
