"""`replaybench verify`: retrain finished runs in a scratch folder, and compare the results."""

import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

from replaybench.bundle.bundler import studies_named
from replaybench.bundle.comparison import Finding, Outcome, Record, compare
from replaybench.config.machine import core_count
from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError, unknown
from replaybench.plan.pending import QueuedRun
from replaybench.plan.progress import runs_of
from replaybench.plan.records import Records, read_record
from replaybench.plan.runs import Run
from replaybench.plan.speed import Speed
from replaybench.runner.failures import FAILED, UNAVAILABLE, FailureLog
from replaybench.runner.gpus import usable_gpus
from replaybench.runner.job_plan import WHOLE_QUEUE, JobPlan
from replaybench.runner.priority import seconds_for
from replaybench.runner.supervisor import supervise, workers_for
from replaybench.util.console import stop_request

MODE = "device", "execution", "threads", "precision"


def verify_runs(
    records: Records, studies: Sequence[str], runs: Sequence[str], minutes: float | None
) -> list[Finding]:
    """Retrain the chosen studies and run ids, or else all finished runs, cheapest first."""
    project = records.project
    deadline = time.time() + 60 * minutes if minutes else None
    scratch = Project(project.root, project.work / "builds" / uuid.uuid4().hex[:8])
    suite = records.plan.suite.model_copy(update={"reuse_baselines": False})
    planned = {name: _in_recorded_mode(records, run) for name, run in records.plan.runs.items()}
    plan = replace(records.plan, suite=suite, runs=planned)
    gpus, no_records = usable_gpus(project.machine), Records(scratch, plan)
    speed = Speed(project.machine, "cuda" if gpus else "cpu")
    queue = [QueuedRun([name]) for name in _chosen_runs(records, studies, runs)]
    queue.sort(key=lambda queued: seconds_for(no_records, speed, [queued]))
    work = JobPlan(plan, jobs={WHOLE_QUEUE: queue}, deadline=deadline, output_root=scratch.home)
    try:
        work.freeze(records, scratch.home)
        with stop_request() as stop:
            workers = workers_for(project.machine, gpus, core_count())[: len(queue)]
            supervise(workers, scratch.home, WHOLE_QUEUE, deadline, stop)
        return list(_findings(records, Records(scratch, plan), [q.options[0] for q in queue]))
    finally:
        shutil.rmtree(scratch.home, ignore_errors=True)


def _in_recorded_mode(records: Records, run: Run) -> Run:
    """Return the run with the device, threads and execution mode that its record has."""
    file = records.status(run.name).record
    if not file:
        return run
    provenance = read_record(file)["provenance"]
    mode = {key: provenance[key] for key in MODE if key in provenance}
    parent = _in_recorded_mode(records, run.parent) if run.parent else None
    return replace(run, mode=mode, parent=parent)


def _chosen_runs(records: Records, studies: Sequence[str], runs: Sequence[str]) -> list[str]:
    plan = records.plan
    finished = {name: file for name in plan.runs if (file := records.status(name).record)}
    names = [] if studies or runs else list(finished)
    for study in studies_named(plan, studies):
        for index in range(len(study.cells)):
            names += [run.name for run in runs_of(records, study, index) if run.has_ended(records)]
    by_id = {plan.runs[name].run_id: name for name in finished}
    by_name = by_id | {file.stem: name for name, file in finished.items()}
    for asked in runs:
        asked = asked.rpartition("/")[2].removesuffix(".json")  # it may be the path of a record
        if asked not in by_name:
            raise unknown(f"finished run in the suite {plan.name}:", asked, by_id)
        names.append(by_name[asked])
    names = [name for name in dict.fromkeys(names) if name in finished]
    if not names:
        raise ReplaybenchError(f"no such run of {plan.name} has finished. Build the suite first.")
    return names


def _findings(records: Records, again: Records, names: list[str]) -> Iterator[Finding]:
    failures, plan = FailureLog(again.project.home), records.plan
    failed, unavailable = failures.read(FAILED), failures.read(UNAVAILABLE)
    retrained = {name for name in names if again.status(name).record}
    for name in names:
        run, file = plan.runs[name], records.status(name).record
        assert file
        lineage = [name, *(each.name for each in run.ancestors)]
        if name in retrained:
            cell = _read_records(records, [each.name for each in records.cells[run.cell]])
            then, now = _read_records(records, lineage), _read_records(again, lineage)
            yield compare(file.stem, then, now, cell, len(retrained), records.status(name).is_stale)
        elif cause := next(filter(None, map(failed.get, lineage)), None):
            yield Finding(file.stem, Outcome.MISMATCH, f"it failed this time: {cause}")
        elif again.status(name).divergence:
            yield Finding(file.stem, Outcome.MISMATCH, "it diverged this time")
        else:
            cause = next(filter(None, map(unavailable.get, run.needs)), "there was no time for it")
            yield Finding(file.stem, Outcome.NOT_TRAINED, cause)


def _read_records(records: Records, names: list[str]) -> list[Record]:
    return [read_record(file) for file in (records.status(name).record for name in names) if file]
