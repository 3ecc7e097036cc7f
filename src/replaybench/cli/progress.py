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
    log_column = TextColumn("{task.fields[log]}", markup=False)
    started = time.time()
    printed, printed_at = "", 0.0
    # Rich takes a notebook's FORCE_COLOR to mean a terminal, and would animate into a log.
    console = Console(force_terminal=sys.stdout.isatty())
    with Progress(*columns, log_column, console=console, speed_estimate_period=3600) as progress:
        task = progress.add_task("Starting", total=total + 1, log="")  # one more for the report
        done, counted_at = 0, None
        while workflow.poll() is None:
            # Counting reads every suite's records, so do it only when the report's folders change.
            folders = stat_digest(map(str, project.report(records.plan.name).glob("*")))
            if done < total and folders != counted_at:
                counted_at = folders
                done = max(0, total - _count_left(Records(project, records.plan)))
            status = f"{done} of {total} runs" if done < total else f"{total} runs; reporting"
            data_log = latest_log_line(project.logs, max(started, time.time() - FRESH_SECONDS))
            progress.update(task, completed=done, description=status, log=data_log)
            line = data_log or (status if done else printed)
            is_due = time.time() - printed_at >= PLAIN_SECONDS
            if not progress.console.is_terminal and line != printed and is_due:
                print(line, flush=True)  # a notebook cell or a batch job's log shows no bar
                printed, printed_at = line, time.time()
            with contextlib.suppress(subprocess.TimeoutExpired):
                workflow.wait(1 + total / 200)
        progress.update(task, log="")
        if not workflow.returncode:
            progress.update(task, completed=total + 1, description="Done")


def _count_left(records: Records) -> int:
    """Count the runs left. In a smoke test many cells share a run, which counts once."""
    if records.plan.smoke:
        return sum(not records.status(name).has_ended for name in records.plan.runs)
    return len(runs_left(records))


def latest_log_line(logs: Path, since: float) -> str:
    """Return the last line that a data job has logged after the time `since`, or ""."""
    files = (file for job in DATA_JOBS for file in (logs / job).rglob("*.log"))
    with contextlib.suppress(FileNotFoundError):  # Snakemake removes a log before its job starts
        written = ((file.stat().st_mtime, file) for file in files if file.stat().st_size)
        when, file = max(written, default=(0, logs))
        if when >= since:
            lines = file.read_text("utf-8", "replace").strip().splitlines()
            return lines[-1][:100] if lines else ""
    return ""
