"""`replaybench build`: the workflow, with its job lines in a log."""

import contextlib
import subprocess
import sys

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from replaybench.errors import ReplaybenchError
from replaybench.jobs.progress import not_run
from replaybench.jobs.workplan import runs_left
from replaybench.plan.records import Records
from replaybench.report.contents import contents

LOG = "logs/snakemake.log"


def build_suite(records: Records, cores: str, minutes: float | None) -> None:
    project, plan = records.project, records.plan
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--cores",
        cores,
        "--config",
        f"suite={plan.name}",
    ]
    if minutes:
        command.append(f"minutes={minutes}")
    for line in not_run(plan, {}):
        print(line)
    (log := project.root / LOG).parent.mkdir(exist_ok=True)
    with log.open("wb") as file:
        with subprocess.Popen(command, cwd=project.root, stdout=file, stderr=file) as workflow:
            try:
                _follow(workflow, records)
            except KeyboardInterrupt:  # which the workflow got too
                workflow.wait()
    if workflow.returncode:
        lines = log.read_text(errors="replace").splitlines()
        causes = [line for line in lines if line.startswith(("Error:", "A run failed."))]
        advice = f"the workflow stopped; {LOG} has all that it said. Finished runs are kept."
        raise ReplaybenchError("\n  ".join([advice, *list(dict.fromkeys(causes))[:10]]))
    _show_first_table(Records(project, plan))
    print(f"The report is {project.report(plan.name) / 'index.html'}")
    print("Next: 'replaybench init ../my-project' starts a project for your own method or data.")


def _follow(workflow: subprocess.Popen[bytes], records: Records) -> None:
    project, total = records.project, len(runs_left(records))
    columns = "{task.description}", BarColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    with Progress(*columns, speed_estimate_period=3600) as progress:
        task = progress.add_task("Starting", total=total + 1)
        while workflow.poll() is None:
            done = max(0, total - len(runs_left(Records(project, records.plan))))
            failed = (project.root / LOG).read_bytes().count(b"\nError in rule ")
            words = f"{done} of {total} runs" if done < total else f"{total} runs; reporting"
            words += f", {failed} jobs failed" if failed else ""
            progress.update(task, completed=done, description=words)
            with contextlib.suppress(subprocess.TimeoutExpired):
                workflow.wait(1 + total / 200)
        if not workflow.returncode:
            progress.update(task, completed=total + 1, description="Done")


def _show_first_table(records: Records) -> None:
    study = contents(records)[0]
    for layout in list(study.layouts.values())[:1]:
        above = [title.plain for title, width in layout.spans for _ in range(width)]
        table = Table(title=study.study.title, caption=records.plan.suite.note, box=None)
        for title, heading in zip(above or [""] * len(layout.head), layout.head, strict=True):
            table.add_column(f"{title}\n{heading.plain}".strip())
        for cells, _ in layout.body:
            table.add_row(*(cell.plain for cell in cells))
        Console(markup=False).print(table)
