"""Divide the runs that are still to be made among jobs."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from replaybench.plan.grid import Plan
from replaybench.plan.made_from import names_by_run_id
from replaybench.plan.pending import QueuedRun
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.speed import Speed
from replaybench.runner.paths import RunPaths
from replaybench.util.files import digest

PACK_REFILLS = 4  # a GPU pack holds this many times the runs that it trains at once


def divide(
    records: Records, left: list[QueuedRun], gpus: int, cores: int, speed: Speed
) -> dict[str, list[QueuedRun]]:
    """A long CPU run is a job. Short ones share a process, and so do all on a GPU.

    A pack's job succeeds even if one of its runs fails. So whatever others wait for, a parent or a
    trial, is always in a pack, and never in theirs. A smoke test's runs take less time than a
    process takes to start, so all that need the same downloads share one pack.
    """
    plan, machine = records.plan, records.project.machine
    trials = {name for study in plan.studies for cell in study.cells for name in cell.trials}
    groups: defaultdict[Any, list[QueuedRun]] = defaultdict(list)
    for queued in _with_parents(records, left):
        run = plan.runs[queued.options[0]]
        made_from = run.source.key, run.features, run.settings.scenario, *run.models
        key: Any = *made_from, queued.study, len(run.ancestors)
        if plan.smoke:
            downloads = {model for each in (run, *run.ancestors) for model in each.models}
            key = run.source.dataset, frozenset(downloads), bool(queued.study)
        groups[key].append(queued)
    jobs: dict[str, list[QueuedRun]] = {}
    for group in groups.values():
        if plan.smoke:
            packs = [group]
        elif gpus:
            count = math.ceil(len(group) / (PACK_REFILLS * machine.runs_per_gpu))
            count = max(count, min(gpus, len(group)))
            packs = [group[start::count] for start in range(count)]
        else:
            timed = [(speed.seconds(plan.runs[queued.options[0]]), queued) for queued in group]
            packs = _cpu_packs(timed, machine.pack_seconds, cores)
        for pack in packs:
            name = pack[0].options[0]
            alone = pack == [QueuedRun([name])] and name not in trials
            jobs[name if alone else _pack_name(plan, pack)] = pack
    return jobs


def _pack_name(plan: Plan, pack: list[QueuedRun]) -> str:
    """Such as digits-er+er_ace-6runs-1a2b3c4d."""
    runs = [plan.runs[queued.options[0]] for queued in pack]
    methods = sorted({run.settings.method for run in runs})
    words = [runs[0].source.label, "+".join(methods[:4] + ["more"] * (len(methods) > 4))]
    words += ["tuned"] if pack[0].study else []
    whole = [[each.options, each.study, each.cell] for each in pack]
    return "-".join([*words, f"{len(pack)}runs", digest(whole, 8)])


def shared_parent(plan: Plan, queued: QueuedRun) -> Run | None:
    """Where a search decides the parent too, the job that needs it trains it."""
    first, *others = (plan.runs[name].parent for name in queued.options)
    return first if first and all(run and run.name == first.name for run in others) else None


def lacks_weights(records: Records, run: Run, for_weights: bool = True) -> bool:
    if run.name in records.again or run.run_id not in names_by_run_id(records.project.runs):
        return True
    return not RunPaths.in_project(records.project, run, records, for_weights).finished


def _with_parents(records: Records, left: Collection[QueuedRun]) -> list[QueuedRun]:
    """Missing weights are trained again only when a run that is still to do needs them."""
    parents = {}
    for queued in left:
        run, own = shared_parent(records.plan, queued), records.plan.runs[queued.options[0]]
        if run and (queued.study or lacks_weights(records, own, queued.for_weights)):
            while run and run.name not in parents and lacks_weights(records, run):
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
