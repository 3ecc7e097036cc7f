"""Run the command line as `python -m replaybench`."""

from replaybench.cli import app

app(prog_name="replaybench")
