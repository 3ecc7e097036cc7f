"""Divide the runs that are still to be trained among jobs. A job of several runs is a pack."""

import math
from collections import defaultdict
from collections.abc import Hashable

from replaybench.plan.grid import Plan
from replaybench.plan.made_from import names_by_run_id
from replaybench.plan.pending import QueuedRun
from replaybench.plan.records import Records
from replaybench.plan.runs import Run
from replaybench.plan.speed import Speed
from replaybench.runner.paths import RunPaths
from replaybench.util.files import digest

PACK_REFILLS = 4  # a GPU pack holds this many times the runs that it trains at once


def divide_into_jobs(
    records: Records, left: list[QueuedRun], gpus: int, cores: int, speed: Speed
) -> dict[str, list[QueuedRun]]:
    """Return each job's runs, by the job's name. A job of one run has that run's name.

    A long CPU run is a job. Short ones share a process, and so do all on a GPU.

    A pack's job succeeds even if one of its runs fails. So whatever others wait for, a parent or a
    tuning trial, is always in a pack, and never in theirs.
    """
    plan, machine = records.plan, records.project.machine
    trials = {name for study in plan.studies for cell in study.cells for name in cell.trials}
    groups: defaultdict[Hashable, list[QueuedRun]] = defaultdict(list)
    for queued in _with_parents(records, left):
        groups[_group_key(plan, queued)].append(queued)
    jobs: dict[str, list[QueuedRun]] = {}
    for group in groups.values():
        if plan.smoke:  # whose runs take less time than a process takes to start
            packs = [group]
        elif gpus:
            count = math.ceil(len(group) / (PACK_REFILLS * machine.runs_per_gpu))
            packs = _deal(group, max(count, gpus))
        else:
            timed = [(speed.seconds(plan.runs[queued.options[0]]), queued) for queued in group]
            packs = _cpu_packs(timed, machine.pack_seconds, cores)
        for pack in packs:
            name = pack[0].options[0]
            is_alone = pack == [QueuedRun([name])] and name not in trials
            jobs[name if is_alone else _pack_name(plan, pack)] = pack
    return jobs


def _group_key(plan: Plan, queued: QueuedRun) -> Hashable:
    """Return a key that is equal for runs which wait for the same inputs."""
    run = plan.runs[queued.options[0]]
    if plan.smoke:
        models = frozenset(model for each in (run, *run.ancestors) for model in each.models)
        return run.source.dataset, models, bool(queued.study)
    data = run.source.key, run.features, run.settings.scenario, *run.models
    return data, queued.study, len(run.ancestors)


def _deal(runs: list[QueuedRun], count: int) -> list[list[QueuedRun]]:
    """Deal the runs in turn into at most `count` packs."""
    return [runs[start::count] for start in range(min(count, len(runs)))]


def _cpu_packs(
    timed: list[tuple[float, QueuedRun]], pack_seconds: float, cores: int
) -> list[list[QueuedRun]]:
    """Put short runs into packs of about `pack_seconds`, equally many for each core."""
    long = [[queued] for seconds, queued in timed if seconds >= pack_seconds / 2]
    short = sorted((pair for pair in timed if pair[0] < pack_seconds / 2), key=lambda pair: pair[0])
    if not short:
        return long
    per_core = math.ceil(sum(seconds for seconds, _ in short) / pack_seconds / cores)
    return _deal([queued for _, queued in short], per_core * cores) + long


def _pack_name(plan: Plan, pack: list[QueuedRun]) -> str:
    """Return a name such as digits-er+er_ace-6runs-1a2b3c4d."""
    runs = [plan.runs[queued.options[0]] for queued in pack]
    methods = sorted({run.settings.method for run in runs})
    if len(methods) > 4:
        methods[4:] = ["more"]
    words = [runs[0].source.label, "+".join(methods)]
    if pack[0].study:
        words.append("tuned")
    content = [[queued.options, queued.study, queued.cell] for queued in pack]
    return "-".join([*words, f"{len(pack)}runs", digest(content, 8)])


def shared_parent(plan: Plan, queued: QueuedRun) -> Run | None:
    """Return the run's parent, unless it has none or a search has yet to decide which it is."""
    first, *others = (plan.runs[name].parent for name in queued.options)
    return first if first and all(run and run.name == first.name for run in others) else None


def lacks_weights(records: Records, run: Run, for_weights: bool = True) -> bool:
    """Return whether results/runs lacks the run's weights; without `for_weights`, its result."""
    if run.name in records.again or run.run_id not in names_by_run_id(records.project.runs):
        return True
    return not RunPaths.in_project(records.project, run, records, for_weights).finished


def _with_parents(records: Records, left: list[QueuedRun]) -> list[QueuedRun]:
    """Return the runs, after those of their ancestors whose weights they need and lack."""
    parents = {}
    for queued in left:
        parent, run = shared_parent(records.plan, queued), records.plan.runs[queued.options[0]]
        if parent and (queued.study or lacks_weights(records, run, queued.for_weights)):
            while parent and parent.name not in parents and lacks_weights(records, parent):
                parents[parent.name] = QueuedRun([parent.name], for_weights=True)
                parent = parent.parent
    others = [queued for queued in left if queued.study or queued.options[0] not in parents]
    return [*parents.values(), *others]
