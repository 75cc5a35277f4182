"""`onlineco explain`."""

from argparse import Namespace

from onlineco.cli.arguments import open_policy
from onlineco.explaining.entry import explanation_of


def run(options: Namespace) -> None:
    print(explanation_of(*open_policy(options), options.leaves))
