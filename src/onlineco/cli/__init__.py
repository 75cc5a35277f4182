"""The `onlineco` command: a file for each subcommand."""

from onlineco.cli.main import main

__all__ = ["main"]
