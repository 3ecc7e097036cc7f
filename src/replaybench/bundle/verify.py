"""Train finished runs again from nothing, apart from the project, and hold each to its record."""

import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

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
    """A finding for each finished run that was chosen, cheapest first."""
    deadline, project = time.time() + 60 * minutes if minutes else None, records.project
    apart = Project(project.root, project.work / "builds" / uuid.uuid4().hex[:8])
    suite = records.plan.suite.model_copy(update={"reuse_baselines": False})
    planned = {name: _in_recorded_mode(records, run) for name, run in records.plan.runs.items()}
    plan = replace(records.plan, suite=suite, runs=planned)
    gpus, nothing = usable_gpus(project.machine), Records(apart, plan)
    speed = Speed(project.machine, "cuda" if gpus else "cpu")
    queue = [QueuedRun([name]) for name in _chosen(records, studies, runs)]
    queue.sort(key=lambda queued: seconds_for(nothing, speed, [queued]))
    work = JobPlan(plan, jobs={WHOLE_QUEUE: queue}, deadline=deadline, output_root=apart.home)
    try:
        work.freeze(records, apart.home)
        with stop_request() as stop:
            workers = workers_for(project.machine, gpus, core_count())[: len(queue)]
            supervise(workers, apart.home, WHOLE_QUEUE, deadline, stop)
        return list(_findings(records, Records(apart, plan), [q.options[0] for q in queue]))
    finally:
        shutil.rmtree(apart.home, ignore_errors=True)


def _in_recorded_mode(records: Records, run: Run) -> Run:
    if not (file := records.status(run.name).record):
        return run
    made = read_record(file)["provenance"]
    parent = _in_recorded_mode(records, run.parent) if run.parent else None
    return replace(run, mode={key: made[key] for key in MODE if key in made}, parent=parent)


def _chosen(records: Records, studies: Sequence[str], runs: Sequence[str]) -> list[str]:
    plan = records.plan
    known = {study.name: study for study in plan.studies}
    finished = {name: file for name in plan.runs if (file := records.status(name).record)}
    names = [] if studies or runs else list(finished)
    for name in studies:
        if name not in known:
            raise unknown(f"study in the suite {plan.name}:", name, known)
        cells = (runs_of(records, known[name], index) for index in range(len(known[name].cells)))
        names += [each.name for cell in cells for each in cell if each.has_ended(records)]
    by_id = {plan.runs[name].run_id: name for name in finished}
    by_name = by_id | {file.stem: name for name, file in finished.items()}
    for asked in runs:
        if (asked := asked.rpartition("/")[2].removesuffix(".json")) not in by_name:
            raise unknown(f"finished run in the suite {plan.name}:", asked, by_id)
        names.append(by_name[asked])
    if not (names := [name for name in dict.fromkeys(names) if name in finished]):
        raise ReplaybenchError(f"no such run of {plan.name} has finished. Build the suite first.")
    return names


def _findings(records: Records, again: Records, names: list[str]) -> Iterator[Finding]:
    setbacks, plan = FailureLog(again.project.home), records.plan
    failed, unavailable = setbacks.read(FAILED), setbacks.read(UNAVAILABLE)
    made = {name: file for name in names if (file := again.status(name).record)}
    for name in names:
        run, file = plan.runs[name], records.status(name).record
        assert file
        lineage = [name, *(each.name for each in run.ancestors)]
        if name in made:
            mates = (records.status(each.name).record for each in records.cells[run.cell])
            cell = [read_record(each) for each in mates if each]
            then, now = _records(records, lineage), _records(again, lineage)
            yield compare(file.stem, then, now, cell, len(made), records.status(name).is_stale)
        elif cause := next(filter(None, map(failed.get, lineage)), None):
            yield Finding(file.stem, Outcome.MISMATCH, f"it failed this time: {cause}")
        elif again.status(name).divergence:
            yield Finding(file.stem, Outcome.MISMATCH, "it diverged this time")
        else:
            cure = next(filter(None, map(unavailable.get, run.needs)), "there was no time for it")
            yield Finding(file.stem, Outcome.NOT_TRAINED, cure)


def _records(records: Records, names: list[str]) -> list[Record]:
    return [read_record(file) for file in (records.status(name).record for name in names) if file]
