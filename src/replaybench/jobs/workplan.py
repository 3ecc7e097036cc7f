"""Divide the runs that are still to be made among jobs."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from replaybench.files import write_bytes
from replaybench.jobs.order import Order
from replaybench.plan import estimate, parts
from replaybench.plan.grid import Plan
from replaybench.plan.records import Records
from replaybench.plan.runs import Run

PACK_REFILLS = 4  # a GPU pack holds this many times the runs that it trains at once


@dataclass(frozen=True)
class Entry:
    """A run to make: the only option, or the one that wins a cell's search."""

    options: list[str]
    study: str | None = None
    cell: int = 0
    for_weights: bool = False


@dataclass
class Call:
    """The plan as it stood when the workflow started. Jobs read this, never params.yaml."""

    plan: Plan
    gpus: int
    singles: list[str] = field(default_factory=list)
    packs: dict[str, list[Entry]] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        write_bytes(folder / "plan.json", TypeAdapter(Call).dump_json(self))

    @classmethod
    def load(cls, folder: Path) -> "Call":
        call = TypeAdapter(cls).validate_json((folder / "plan.json").read_bytes())
        parts.adopt(Path.cwd(), call.plan.own)
        return call


def divide(records: Records, gpus: int, cores: int) -> Call:
    """A long CPU run is a job. Short ones share a process, and so do all on a GPU.

    A parent never shares a job with the runs that wait for it.
    """
    plan, machine = records.plan, records.project.machine
    call = Call(plan, gpus)
    groups: defaultdict[Any, list[Entry]] = defaultdict(list)
    for entry in _with_parents(records, list(_entries(records))):
        run = plan.runs[entry.options[0]]
        groups[run.source.key, run.features, entry.study, len(run.ancestors)].append(entry)
    for group in groups.values():
        if gpus:
            count = math.ceil(len(group) / (PACK_REFILLS * machine.runs_per_gpu))
            count = max(count, min(gpus, len(group)))
            packs = [group[start::count] for start in range(count)]
        else:
            packs = _cpu_packs(plan, group, machine.pack_seconds, cores)
        for pack in packs:
            if len(pack) == 1 and pack[0].study is None and not pack[0].for_weights:
                call.singles += pack[0].options
            else:
                call.packs[f"pack{len(call.packs) + 1}"] = pack
    return call


def shared_parent(plan: Plan, entry: Entry) -> Run | None:
    """Where a search decides the parent too, the job that needs it trains it."""
    first, *others = (plan.runs[name].parent for name in entry.options)
    return first if first and all(run and run.name == first.name for run in others) else None


def _entries(records: Records) -> Iterator[Entry]:
    names: list[str] = []
    for study in records.plan.studies:
        for index, cell in enumerate(study.cells):
            if chosen := records.chosen(study, index):
                names += chosen.finals
            elif cell.tuned:
                names += [name for candidate in cell.candidates for name in candidate.trials]
                for options in zip(*(c.finals for c in cell.candidates), strict=True):
                    yield Entry(list(options), study.name, index)
    yield from (Entry([name]) for name in dict.fromkeys(names) if not records.find(name))


def _with_parents(records: Records, entries: list[Entry]) -> list[Entry]:
    """Missing weights are trained again only when a run that is still to do needs them."""
    project, parents = records.project, {}
    for entry in entries:
        if (project.runs / entry.options[0] / "result.json").exists() and not entry.study:
            continue
        run = shared_parent(records.plan, entry)
        while run and run.name not in parents:
            if Order.in_project(project, run, for_weights=True).finished:
                break
            parents[run.name], run = Entry([run.name], for_weights=True), run.parent
    return [*parents.values(), *(e for e in entries if e.study or e.options[0] not in parents)]


def _cpu_packs(plan: Plan, group: list[Entry], limit: float, cores: int) -> list[list[Entry]]:
    timed = [(estimate.core_seconds(plan.runs[entry.options[0]]), entry) for entry in group]
    short = sorted((pair for pair in timed if pair[0] < limit / 2), key=lambda pair: pair[0])
    count = math.ceil(sum(seconds for seconds, _ in short) / limit / cores) * cores if short else 0
    packs = [[entry for _, entry in short[start::count]] for start in range(min(count, len(short)))]
    return packs + [[entry] for seconds, entry in timed if seconds >= limit / 2]
