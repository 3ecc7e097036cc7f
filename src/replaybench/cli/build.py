"""`replaybench build`: run the workflow if anything is out of date, and print a summary."""

from rich.console import Console
from rich.table import Table

from replaybench.cli.run_snakemake import run_snakemake
from replaybench.errors import ReplaybenchError
from replaybench.plan.explain import retraining_reason
from replaybench.plan.pending import runs_left
from replaybench.plan.progress import not_run
from replaybench.plan.records import Records
from replaybench.report import manifest, staleness
from replaybench.runner.gpus import visible_gpus, why_no_fast_path
from replaybench.util.files import stat_digest
from replaybench.workflow.build import BuildConfig
from replaybench.workflow.jobs import track


def build_suite(records: Records, cores: str, minutes: float | None) -> None:
    """Train what is missing, write the report, and then log the runs to MLflow."""
    project, plan = records.project, records.plan
    config = BuildConfig.of({"suite": plan.name, "minutes": minutes, "smoke": plan.smoke})
    if not (cores == "all" or (cores.isdecimal() and int(cores))):
        raise ReplaybenchError(f"--cores cannot be {cores}. Give a number from 1, or all.")
    if minutes is None:
        for line in not_run(plan):
            print(line)
    stale, failure = staleness.stale_stages(records), None
    if stale - {"track"} or runs_left(records):
        reason = why_no_fast_path()
        if reason and runs_left(records) and not visible_gpus():
            print(f"Training is on plain PyTorch, which is slower, since {reason}.")
        earlier_copies = manifest.edited_copies(records)
        page_stamp = [str(staleness.stamp_file(records, "page"))]
        earlier_stamp = stat_digest(page_stamp)
        failure = run_snakemake(records, cores, config)

        for file in sorted(manifest.edited_copies(records) - earlier_copies):
            print(f"A file that you had edited has been made again. Yours is now {file}")
        records = Records(project, plan)
        stale = staleness.stale_stages(records)
        if failure and "page" in stale and stat_digest(page_stamp) == earlier_stamp:
            raise failure  # no report was written
        change = "" if failure or minutes else _change_during_build(records)
        if change:
            print(f"The report is of the project as it was planned. Since then, {change}.")
        elif not plan.smoke and (minutes or not failure):
            _show_first_table(records)
    if plan.smoke and not failure:
        _show_smoke_result(records)
    print(f"The report is {project.report(plan.name) / 'index.html'}", flush=True)
    if project.machine.mlflow and "track" in stale and not plan.smoke:
        track(records)
    if failure:
        raise failure
    if not plan.own and not plan.smoke:
        print("Next: 'replaybench init ../my-project' starts a project for your method or data.")


def _change_during_build(records: Records) -> str:
    """Return why runs that have just been trained are already stale, or "" if none is."""
    for queued in runs_left(records):
        name = queued.options[0]
        if records.status(name).versions:
            return retraining_reason(records, records.plan.runs[name])
    return ""


def _show_smoke_result(records: Records) -> None:
    plan = records.plan
    print(f"The smoke test passed, on {len(plan.runs)} small runs. They are not results.")
    if plan.skipped:
        print(f"It did not try the cells that need {', '.join(plan.skipped)}.")
    if diverged := [name for name in plan.runs if records.status(name).divergence]:
        print(f"These diverged, so check their learning rates: {', '.join(diverged)}.")


def _show_first_table(records: Records) -> None:
    from replaybench.report.contents import contents

    study = contents(records)[0]
    if not study.layouts:
        return
    layout = next(iter(study.layouts.values()))
    group_titles = [title.plain for title, width in layout.spans for _ in range(width)]
    table = Table(title=study.study.title, caption=records.plan.suite.note, box=None)
    for title, heading in zip(group_titles or [""] * len(layout.head), layout.head, strict=True):
        table.add_column(f"{title}\n{heading.plain}".strip(), overflow="fold")
    for cells, _ in layout.body:
        table.add_row(*(cell.plain for cell in cells))
    Console(markup=False).print(table)
    if any("‡" in cell.plain for cells, _ in layout.body for cell in cells):
        print(layout.note.plain)  # which explains that mark
