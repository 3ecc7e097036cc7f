"""`replaybench build`: the workflow, with its job lines in a log."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from rich.console import Console
from rich.table import Table

from replaybench.cli.progress import follow
from replaybench.config.machine import core_count
from replaybench.errors import ReplaybenchError
from replaybench.plan.explain import retraining_reason
from replaybench.plan.pending import runs_left
from replaybench.plan.progress import not_run
from replaybench.plan.records import Records
from replaybench.plan.smoke import LIMITS
from replaybench.report import manifest, staleness
from replaybench.runner.gpus import visible_gpus, why_no_fast_path
from replaybench.util.console import SAVING_SECONDS
from replaybench.util.files import cache_folder, stat_digest
from replaybench.workflow.build import SUMMARY_FILE_VARIABLE, BuildConfig
from replaybench.workflow.jobs import track

LOG = "logs/snakemake.log"
LAST_LINES = 15


def build_suite(records: Records, cores: str, minutes: float | None) -> None:
    """Train what is missing and write the report. MLflow is sent the runs last."""
    project, plan = records.project, records.plan
    request = BuildConfig.of({"suite": plan.name, "minutes": minutes, "smoke": plan.smoke})
    if not (cores == "all" or (cores.isdecimal() and int(cores))):
        raise ReplaybenchError(f"--cores cannot be {cores}. Give a number from 1, or all.")
    if minutes is None:
        print(*(f"{line}\n" for line in not_run(plan)), sep="", end="")
    stale, failure = staleness.stale_stages(records), None
    page = project.report(plan.name) / "index.html"
    if stale - {"track"} or runs_left(records):
        if (reason := why_no_fast_path()) and runs_left(records) and not visible_gpus():
            print(f"Training is on plain PyTorch, which is slower, since {reason}.")
        edited, page_stamp = (
            manifest.edited_copies(records),
            [str(staleness.stamp_file(records, "page"))],
        )
        before = stat_digest(page_stamp)
        failure = _run_workflow(records, cores, request)
        for file in sorted(manifest.edited_copies(records) - edited):
            print(f"A file that you had edited has been made again. Yours is now {file}")
        stale = staleness.stale_stages(records := Records(project, plan))
        if failure and stat_digest(page_stamp) == before and "page" in stale:
            raise failure
        if not failure and not minutes and (cause := _changed_since(records)):
            print(f"The report is of the project as it was planned. Since then, {cause}.")
        elif not plan.smoke and (minutes or not failure):
            _show_first_table(records)
    if plan.smoke and not failure:
        print(f"The smoke test passed, on {len(plan.runs)} small runs. They are not results.")
        if plan.skipped:
            print(f"It did not try the cells that need {', '.join(plan.skipped)}.")
        if diverged := [name for name in plan.runs if records.status(name).divergence]:
            print(f"These diverged, so check their learning rates: {', '.join(diverged)}.")
    print(f"The report is {page}", flush=True)
    if project.machine.mlflow and "track" in stale and not plan.smoke:
        track(records)
    if failure:
        raise failure
    if not plan.own and not plan.smoke:
        print(
            "Next: 'replaybench init ../my-project' starts a project for your own method or data."
        )


def _changed_since(records: Records) -> str:
    """Why runs that have just been trained no longer count."""
    runs = (records.plan.runs[each.options[0]] for each in runs_left(records))
    return next(
        (retraining_reason(records, run) for run in runs if records.status(run.name).versions), ""
    )


def _run_workflow(records: Records, cores: str, request: BuildConfig) -> ReplaybenchError | None:
    import joblib

    root, config = records.project.root, request.model_dump(exclude_defaults=True)
    if cores == "all" and joblib.cpu_count() < core_count():
        cores = str(joblib.cpu_count())  # a container's quota, which Snakemake does not see
    command = [sys.executable, "-m", "snakemake", "--cores", cores, "--config"]
    command += [f"{key}={value}" for key, value in config.items()]
    (root / LOG).parent.mkdir(exist_ok=True)
    with (root / LOG).open("wb") as log, tempfile.TemporaryDirectory() as scratch:
        last_words = Path(scratch, "last-words")
        variables = _writable_cache() | {"REPLAYBENCH_MLFLOW": "false"}
        variables[SUMMARY_FILE_VARIABLE] = str(last_words)
        workflow = subprocess.Popen(
            command, cwd=root, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            follow(workflow, records)
        except KeyboardInterrupt:
            _end_all(workflow)
            raise
        finally:
            signal.signal(signal.SIGTERM, before)
        lines = last_words.read_text("utf-8").splitlines() if last_words.exists() else []
    if not workflow.returncode:
        print(*(f"{line}\n" for line in lines), sep="", end="")
        return None
    if not lines:
        _require_disk_space(root)
        lines = _end_of_log(root / LOG, workflow.returncode)
    advice = f"the build failed. Finished runs are kept, and {LOG} has all that was said."
    if request.smoke:
        advice = (
            "the smoke test failed. Its runs have a few images, batches "
            f"of {LIMITS['batch_size']} and a small buffer. Snakemake's log is {LOG}."
        )
    return ReplaybenchError("\n  ".join([advice, *lines]))


def _require_disk_space(root: Path) -> None:
    """On a full disk, the log cannot say so."""
    with tempfile.TemporaryFile(dir=root / "logs") as file:
        file.write(bytes(1 << 20))
        file.flush()


def _end_of_log(log: Path, status: int) -> list[str]:
    """Snakemake's own last lines, for a failure that none of our jobs could note."""
    if status < 0:
        return [f"Snakemake was ended by a signal: {signal.strsignal(-status)}."]
    lines = log.read_text("utf-8", errors="replace").splitlines()
    return [line for line in lines if line.strip()][-LAST_LINES:]


def _writable_cache() -> dict[str, str]:
    """The environment, with a cache that Snakemake can write. Cached models stay in use."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    models = {"HF_HOME": usual / "huggingface", "TORCH_HOME": usual / "torch"}
    kept = {name: str(folder) for name, folder in models.items() if os.path.isdir(folder)}
    return {**kept, **os.environ, "XDG_CACHE_HOME": str(cache_folder().parent)}


def _end_all(workflow: subprocess.Popen[bytes]) -> None:
    """Runs get a moment to be saved, unless there is a second Ctrl-C."""
    print("Stopping. The same command goes on from here.", file=sys.stderr)
    started = set[psutil.Process]()
    try:
        with contextlib.suppress(psutil.NoSuchProcess):
            started.add(top := psutil.Process(workflow.pid))
            top.suspend()  # so that it starts no other job meanwhile
            started.update(top.children(recursive=True))
        _signal(started, signal.SIGTERM, signal.SIGCONT)
        deadline = time.monotonic() + SAVING_SECONDS
        while time.monotonic() < deadline and any(map(_is_alive, started)):
            time.sleep(0.05)
    finally:
        for process in list(started):
            with contextlib.suppress(psutil.NoSuchProcess):
                started.update(process.children(recursive=True))
        _signal(started, signal.SIGKILL)
        workflow.wait()


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal(processes: set[psutil.Process], *numbers: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for number in numbers:
                process.send_signal(number)


def _show_first_table(records: Records) -> None:
    from replaybench.report.contents import contents

    study = contents(records)[0]
    for layout in list(study.layouts.values())[:1]:
        above = [title.plain for title, width in layout.spans for _ in range(width)]
        table = Table(title=study.study.title, caption=records.plan.suite.note, box=None)
        for title, heading in zip(above or [""] * len(layout.head), layout.head, strict=True):
            table.add_column(f"{title}\n{heading.plain}".strip())
        for cells, _ in layout.body:
            table.add_row(*(cell.plain for cell in cells))
        Console(markup=False).print(table)
        if any("‡" in cell.plain for cells, _ in layout.body for cell in cells):
            print(layout.note.plain)
