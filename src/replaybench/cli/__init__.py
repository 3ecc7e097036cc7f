"""The `replaybench` command. Each subcommand is a function in `commands/`."""

from typing import Any

import typer

from replaybench.cli.commands import project, results, sharing, training
from replaybench.util.console import short_errors
from replaybench.util.environment import normalize_environment

GROUPS: dict[str, list[Any]] = {
    "Project": [project.init, project.list_, project.check, project.doctor, project.clean],
    "Training": [training.build, training.run, training.plan, training.explain, training.select],
    "Results": [results.report, results.verify, results.watch, results.track],
    "Other machines": [sharing.export, sharing.work, sharing.import_, sharing.supplement],
}

app = typer.Typer(
    help="Reproduce continual-learning papers, and test new methods against them.",
    callback=normalize_environment,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for group, functions in GROUPS.items():
    for function in functions:
        app.command(function.__name__.rstrip("_"), rich_help_panel=group)(short_errors()(function))
app.command(hidden=True)(short_errors()(results.stage))
