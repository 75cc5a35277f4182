"""The `onlineco` command."""

from onlineco.cli.main import main

__all__ = ["main"]
