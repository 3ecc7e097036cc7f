"""The progress display of `replaybench build`."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from replaybench.plan.pending import runs_left
from replaybench.plan.records import Records
from replaybench.util.files import stat_digest

DATA_JOBS = "download", "pretrained", "store", "features"
FRESH_SECONDS = 60  # for which a data job's last line is shown
PLAIN_SECONDS = 10  # between lines, where there is no terminal


def follow(workflow: subprocess.Popen[bytes], records: Records) -> None:
    """Show the runs that have ended, and any download or conversion, until the workflow ends."""
    project, total = records.project, _count_left(records)
    columns = "{task.description}", BarColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    news_column = TextColumn("{task.fields[news]}", markup=False)
    started, printed, printed_at = time.time(), "", 0.0
    # Rich takes a notebook's FORCE_COLOR to mean a terminal, and would animate into a log.
    console = Console(force_terminal=sys.stdout.isatty())
    with Progress(*columns, news_column, console=console, speed_estimate_period=3600) as progress:
        task, done, counted_at = progress.add_task("Starting", total=total + 1, news=""), 0, None
        while workflow.poll() is None:
            # Counting reads every suite's records, and would take a share of a core from the runs.
            filed = stat_digest(map(str, project.report(records.plan.name).glob("*")))
            if done < total and filed != counted_at:
                counted_at = filed
                done = max(0, total - _count_left(Records(project, records.plan)))
            words = f"{done} of {total} runs" if done < total else f"{total} runs; reporting"
            news = latest_news(project.logs, max(started, time.time() - FRESH_SECONDS))
            progress.update(task, completed=done, description=words, news=news)
            line = news or (words if done else printed)
            is_due = time.time() - printed_at >= PLAIN_SECONDS
            if not progress.console.is_terminal and line != printed and is_due:
                print(line, flush=True)  # a notebook cell or a batch job's log shows no bar
                printed, printed_at = line, time.time()
            with contextlib.suppress(subprocess.TimeoutExpired):
                workflow.wait(1 + total / 200)
        progress.update(task, news="")
        if not workflow.returncode:
            progress.update(task, completed=total + 1, description="Done")


def _count_left(records: Records) -> int:
    """In a smoke test, a search's candidates and many cells share their runs."""
    if records.plan.smoke:
        return sum(not records.status(name).has_ended for name in records.plan.runs)
    return len(runs_left(records))


def latest_news(logs: Path, since: float) -> str:
    """Return the last line that a data job has logged since then, or nothing."""
    files = (file for job in DATA_JOBS for file in (logs / job).rglob("*.log"))
    with contextlib.suppress(FileNotFoundError):  # Snakemake removes a log before its job starts
        written = ((file.stat().st_mtime, file) for file in files if file.stat().st_size)
        when, file = max(written, default=(0, logs))
        if when >= since:
            return "".join(file.read_text("utf-8", "replace").strip().splitlines()[-1:])[:100]
    return ""
