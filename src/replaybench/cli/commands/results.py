"""Commands that report, verify and track finished runs."""

import math
from collections import Counter
from typing import Annotated

from typer import Argument, Exit, Option

from replaybench.cli.arguments import Minutes, StudyNames, SuiteName, load_records
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.plan.records import Records
from replaybench.util.console import stop_request


def report(suite: SuiteName = None) -> None:
    """Write the report from the finished runs, without training. Gaps show as missing."""
    from replaybench.report.stages import whole_report

    whole_report(load_records(suite))


def verify(
    suite: SuiteName = None,
    study: StudyNames = None,
    run: Annotated[list[str] | None, Option(help="Only this run id; may be repeated.")] = None,
    minutes: Minutes = None,
) -> None:
    """Retrain finished runs, cheapest first, and compare the results with their records."""
    from replaybench.bundle.comparison import Outcome
    from replaybench.bundle.verify import verify_runs

    if minutes is not None and not 0 < minutes < math.inf:
        raise ReplaybenchError(f"--minutes cannot be {minutes}. Give more than 0.")
    findings = verify_runs(load_records(suite), study or (), run or (), minutes)
    findings.sort(key=lambda finding: finding.outcome == Outcome.MISMATCH)
    untrained = Counter(each.detail for each in findings if each.outcome == Outcome.NOT_TRAINED)
    for cause, count in untrained.items():
        print(f"{Outcome.NOT_TRAINED:<14}{count} runs: {cause.rstrip('.')}.")
    for name, outcome, detail in findings:
        if outcome != Outcome.NOT_TRAINED:
            print(f"{outcome:<14}{name}: {detail.rstrip('.')}.")
    counts = Counter(finding.outcome for finding in findings)
    print("; ".join(f"{outcome}: {count}" for outcome, count in counts.items()) + ".")
    if untrained.total() == len(findings):
        raise ReplaybenchError("no run could be trained, so nothing has been verified.")
    raise Exit(Outcome.MISMATCH in counts)


def watch(
    suite: SuiteName = None,
    every: Annotated[float, Option(min=0.1, help="Seconds between updates.")] = 30,
    once: Annotated[bool, Option("--once", help="Update once, and stop.")] = False,
) -> None:
    """Log live curves to MLflow while a suite trains. Ctrl-C ends it."""
    from replaybench.tracking.mlflow_live import refresh

    with stop_request() as stop:
        records = load_records(suite)
        refresh(records)
        while not once and not stop.wait(every):
            refresh(Records(records.project, records.plan))


def track(suite: SuiteName = None) -> None:
    """Log to MLflow the suite's finished runs that it does not have yet."""
    from replaybench.tracking.mlflow_sync import sync

    sync(load_records(suite))


def stage(name: Annotated[str, Argument(help="local or plan.")]) -> None:
    """Run one of the first stages of dvc.yaml."""
    from replaybench.tracking.dvc_stages import run_stage

    run_stage(name, Project.here())
