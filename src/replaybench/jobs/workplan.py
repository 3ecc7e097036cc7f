"""Divide the runs that are still to be made among jobs."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from replaybench.jobs.paths import RunPaths
from replaybench.plan.grid import Plan, StudyPlan
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.speed import Speed
from replaybench.spec import parts
from replaybench.util.files import write_bytes

PACK_REFILLS = 4  # a GPU pack holds this many times the runs that it trains at once
WHOLE_QUEUE = "queue"
"""The one job of a time box or an export, which all workers share."""


@dataclass(frozen=True)
class QueuedRun:
    """A run to make: the only option, or the one that wins a cell's search."""

    options: list[str]
    study: str | None = None
    cell: int = 0
    for_weights: bool = False


@dataclass
class WorkPlan:
    """The plan as it stood when the workflow started. Jobs read this, never params.yaml."""

    plan: Plan
    gpus: int = 0
    """How many GPU jobs may run at once."""
    local_gpus: list[str] = field(default_factory=list)
    """Those that PyTorch can use, if the jobs run on the machine that planned them."""
    jobs: dict[str, list[QueuedRun]] = field(default_factory=dict)
    """A long run goes by its own name, and a pack by a number."""
    deadline: float | None = None
    """When training must have stopped, in seconds since 1970."""

    def save(self, folder: Path) -> None:
        write_bytes(folder / "plan.json", self.to_json())

    def to_json(self) -> bytes:
        return TypeAdapter(WorkPlan).dump_json(self)

    @classmethod
    def load(cls, folder: Path) -> "WorkPlan":
        work = TypeAdapter(cls).validate_json((folder / "plan.json").read_bytes())
        parts.adopt(Path.cwd(), work.plan.own)
        return work


def cell_runs(
    records: Records, study: StudyPlan, index: int
) -> tuple[list[QueuedRun], list[QueuedRun | None]]:
    """What a cell still needs: its trials; and its run for each seed, None where that has ended."""

    def unless_ended(name: str) -> QueuedRun | None:
        return None if records.has_ended(name) else QueuedRun([name])

    cell = study.cells[index]
    if chosen := records.chosen(study, index):
        return [], [unless_ended(name) for name in chosen.finals]
    by_seed = zip(*(candidate.finals for candidate in cell.candidates), strict=True)
    trials = [queued for name in cell.trials if (queued := unless_ended(name))]
    return trials, [QueuedRun(list(options), study.name, index) for options in by_seed]


def without_repeats(runs: list[QueuedRun]) -> list[QueuedRun]:
    return list({(*each.options, each.study, each.cell): each for each in runs}.values())


def runs_left(records: Records) -> list[QueuedRun]:
    left: list[QueuedRun] = []
    for study in records.plan.studies:
        for index in range(len(study.cells)):
            trials, finals = cell_runs(records, study, index)
            left += [*trials, *filter(None, finals)]
    return without_repeats(left)


def still_to_do(records: Records, queue: list[QueuedRun]) -> list[QueuedRun]:
    """Those of an earlier list that have not ended since."""
    studies = {study.name: study for study in records.plan.studies}

    def has_ended(queued: QueuedRun) -> bool:
        if queued.study is None:
            return records.has_ended(queued.options[0])
        outcome = records.search(studies[queued.study], queued.cell)
        return outcome is not None and records.has_ended(queued.options[outcome["winner"]])

    return [queued for queued in queue if not has_ended(queued)]


def divide(
    records: Records, left: list[QueuedRun], gpus: int, cores: int, speed: Speed
) -> dict[str, list[QueuedRun]]:
    """A long CPU run is a job. Short ones share a process, and so do all on a GPU.

    A parent never shares a job with the runs that wait for it.
    """
    plan, machine = records.plan, records.project.machine
    groups: defaultdict[Any, list[QueuedRun]] = defaultdict(list)
    for queued in _with_parents(records, left):
        run = plan.runs[queued.options[0]]
        groups[run.source.key, run.features, queued.study, len(run.ancestors)].append(queued)
    jobs: dict[str, list[QueuedRun]] = {}
    for group in groups.values():
        if gpus:
            count = math.ceil(len(group) / (PACK_REFILLS * machine.runs_per_gpu))
            count = max(count, min(gpus, len(group)))
            packs = [group[start::count] for start in range(count)]
        else:
            timed = [(speed.seconds(plan.runs[queued.options[0]]), queued) for queued in group]
            packs = _cpu_packs(timed, machine.pack_seconds, cores)
        for pack in packs:
            alone = len(pack) == 1 and pack[0].study is None and not pack[0].for_weights
            jobs[pack[0].options[0] if alone else f"pack{len(jobs) + 1}"] = pack
    return jobs


def shared_parent(plan: Plan, queued: QueuedRun) -> Run | None:
    """Where a search decides the parent too, the job that needs it trains it."""
    first, *others = (plan.runs[name].parent for name in queued.options)
    return first if first and all(run and run.name == first.name for run in others) else None


def _with_parents(records: Records, left: list[QueuedRun]) -> list[QueuedRun]:
    """Missing weights are trained again only when a run that is still to do needs them."""
    project, parents = records.project, {}
    for queued in left:
        if (project.runs / queued.options[0] / "result.json").exists() and not queued.study:
            continue
        run = shared_parent(records.plan, queued)
        while run and run.name not in parents:
            if RunPaths.in_project(project, run, for_weights=True).finished:
                break
            parents[run.name], run = QueuedRun([run.name], for_weights=True), run.parent
    others = [each for each in left if each.study or each.options[0] not in parents]
    return [*parents.values(), *others]


def _cpu_packs(
    timed: list[tuple[float, QueuedRun]], limit: float, cores: int
) -> list[list[QueuedRun]]:
    short = sorted((pair for pair in timed if pair[0] < limit / 2), key=lambda pair: pair[0])
    count = math.ceil(sum(seconds for seconds, _ in short) / limit / cores) * cores if short else 0
    packs = [[each for _, each in short[start::count]] for start in range(min(count, len(short)))]
    return packs + [[each] for seconds, each in timed if seconds >= limit / 2]
