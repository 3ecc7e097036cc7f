"""The `replaybench` command."""

from replaybench.cli.commands import app

__all__ = ["app"]
