"""Run one job of the workflow: python -m replaybench.workflow COMMAND BUILD [NAME]

BUILD is the folder under .work/builds that holds the plan. A failed build leaves it there, so that
the command which Snakemake prints can be run again by hand.
"""

import gc
import sys
from pathlib import Path

from replaybench.errors import explain
from replaybench.runner.failures import FAILED, FailureLog
from replaybench.runner.supervisor import run_worker
from replaybench.util.console import short_errors
from replaybench.workflow import jobs


def run_job(command: str, folder: Path, name: str = "") -> None:
    """Run a rule's command. A failure is logged for the summary at the end of the build."""
    commands = jobs.COMMANDS
    if command not in commands:
        from replaybench.workflow import data_jobs  # which imports NumPy

        commands = data_jobs.COMMANDS
    try:
        commands[command](jobs.Job(folder, name))
    except Exception as error:
        FailureLog(folder).add(FAILED, f"{command}/{name or command}", explain(error))
        raise


if __name__ == "__main__":
    command, path, *arguments = sys.argv[1:]
    with short_errors():
        if command == "worker":
            run_worker(Path(path), arguments[0], int(arguments[1]))
        else:
            run_job(command, Path(path), *arguments)
    gc.freeze()  # or Python spends a second at exit on collecting what PyTorch imported
