"""`replaybench plan`: what is left of a suite, and what it will cost."""

import functools

from rich.console import Console
from rich.table import Table

from replaybench.config.machine import core_count
from replaybench.plan.grid import Plan, StudyPlan
from replaybench.plan.pending import runs_left
from replaybench.plan.progress import not_run, study_status
from replaybench.plan.records import Records
from replaybench.plan.speed import Speed
from replaybench.report.summary import unsettled_claims
from replaybench.runner.benchmark import measured_speed
from replaybench.util.console import disk_size, duration

MAX_STUDIES, MAX_CLAIMS = 20, 5  # listed one by one without `--details`


def show_plan(records: Records, details: bool) -> None:
    """Print a row for each paper or study, and then what cannot run and which claims are open."""
    plan, machine = records.plan, records.project.machine
    cpu = measured_speed(machine) if runs_left(records) else Speed(machine, "cpu")
    gpu, workers = Speed(machine, "cuda"), max(1, core_count() // machine.threads)
    rows = study_status(records, cpu, functools.partial(_row_name, plan, details))
    grouped = len(rows) <= len(plan.studies)
    table = Table("studies" if grouped else "study", box=None, pad_edge=False)
    for heading in "runs", "done", "stale", "to do", "this CPU", "one GPU", "disk":
        table.add_column(heading, justify="right")
    for name, row in rows.items():
        counts = row.done + row.stale + row.to_do, row.done, row.stale, row.to_do
        longest = max(map(cpu.seconds, row.left), default=0)
        table.add_row(
            name,
            *map(str, counts),
            duration(max(row.seconds / workers, longest)),
            duration(sum(map(gpu.seconds, row.left))),
            disk_size(row.bytes),
        )
    Console(width=110, markup=False).print(table)
    cpu_rate = "measured" if cpu.is_measured else "nominal"
    gpu_rate = "this machine's measured rate" if gpu.is_measured else "an H100's nominal rate"
    print(
        f"Estimates of training: on {core_count()} cores at their {cpu_rate} rate, and on a GPU at "
        f"{gpu_rate}."
    )
    _explain_stale_runs(records)
    for line in not_run(plan):
        print(f"Not counted. {line}")
    claims = list(unsettled_claims(records))
    shown = claims if details else claims[:MAX_CLAIMS]
    for line in shown:
        print(line)
    if grouped or shown != claims:
        print(f"--details lists all {len(plan.studies)} studies and {len(claims)} open claims.")


def _row_name(plan: Plan, details: bool, study: StudyPlan) -> str:
    """Return a study's row: the included suite that has it, or its group, or its own name."""
    if details:
        return study.name
    for name, studies in plan.included.items():
        if study.name in studies:
            return name
    if len(plan.studies) > MAX_STUDIES and study.study.group:
        return study.study.group
    return study.name


def _explain_stale_runs(records: Records) -> None:
    suite = records.plan.suite
    fate = "kept" if suite.on_code_change == "keep" else "trained again"
    if suite.reuse_baselines and fate != "kept":
        shipped = sum(map(records.is_shipped, records.plan.runs))
        print(f"The package has the records of {shipped} runs, which are used as they are.")
        fate += ", but for the package's"
    if any(records.status(each).is_stale for each in records.plan.runs):
        print(
            f"Stale runs were made by other code, and are {fate}. 'replaybench explain' says why."
        )
