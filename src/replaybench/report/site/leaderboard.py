"""Prepare the leaderboard: every cell that has a result, with its protocol, curves and command."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from replaybench.config import metrics
from replaybench.config.setting_sources import as_yaml
from replaybench.plan.records import read_record
from replaybench.plan.runs import Run
from replaybench.plugins import registry
from replaybench.report import protocol
from replaybench.report.stats.record_metrics import metric_of, thinned
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.tables.result_tables import entry
from replaybench.report.tables.text import DASH, Text, cost_range, marked
from replaybench.report.wording import capital, describe, spell
from replaybench.settings import DEFAULTS, affecting
from replaybench.settings.datasets import DATASETS
from replaybench.settings.sizes import CACHED

METRICS = "final_acc incremental_acc anytime_acc forgetting tflops_measured memory_mb".split()
IN_COLUMNS = "method", "dataset", "tasks", "buffer", "backbone"
"""The settings that the leaderboard always shows."""
EFFORT = "repeats", "batch_size", "replay_batch_size"
"""Further settings that it shows wherever they are not the default."""
LESS_DATA = "train_per_class", "classes", "stop_after_task", "later_fraction"
CURVE_POINTS = 60


def command(result: Result, run: Run) -> str:
    """Return the shell command that trains this run of a cell."""
    cell = result.cell
    choice = next((each.choice for each in cell.candidates if run.name in each.finals), {})
    given = {"method": run.settings.method} | cell.given | choice
    if run.settings.dataset not in DATASETS:  # other cells of the study may have set its size
        given["image_size"] = run.settings.image_size
    if run.settings.buffer and not run.settings.buffer_per_class:
        given["buffer"] = run.settings.buffer  # even at its default, since the leaderboard shows it
    given = {key: value for key, value in given.items() if key not in cell.idle}
    given["seed"] = run.settings.seed
    return shlex.join(["replaybench", "run", *(f"{k}={_argument(v)}" for k, v in given.items())])


def _argument(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list) else as_yaml(value)


@dataclass(frozen=True)
class Entry:
    """One line of the leaderboard."""

    study: StudyResults
    result: Result
    telling: tuple[str, ...] = ()
    """Further settings to show, without which another line would look the same."""

    @cached_property
    def facets(self) -> dict[str, str]:
        """The values by which the leaderboard can be filtered."""
        settings = self.result.settings
        stores_labelled = registry.method_of(settings).about.schedule == "budgeted"
        stop = settings.stop_after_task
        return {
            "Dataset": spell("dataset", settings.dataset),
            "Scenario": capital(protocol.scenario(settings)),
            "Buffer": "Labelled set" if stores_labelled else str(settings.buffer),
            "Tasks": f"{stop} of {settings.tasks}" if stop else str(settings.tasks),
            "Backbone": protocol.backbone(settings),
        }

    @property
    def benchmark(self) -> str:
        """The title of this line's table. Pretrained models and partial data have their own."""
        s = self.result.settings
        words = [protocol.scenario(s)]
        if s.is_pretrained or s.backbone_weights or s.pretrain_dataset or self._has_encoder:
            words.append("pretrained")
        if s.stop_after_task:
            words.append(f"stopped after task {s.stop_after_task}")
        elif self.is_partial:
            words.append("on part of the data")
        split = "Split " if s.scenario == DEFAULTS["scenario"] else ""
        return f"{split}{self.facets['Dataset']}: {', '.join(words)}"

    @property
    def is_partial(self) -> bool:
        """Whether its runs saw only a part of the dataset."""
        return any(getattr(self.result.settings, key) != DEFAULTS[key] for key in LESS_DATA)

    @property
    def _has_encoder(self) -> bool:
        return self.result.settings.backbone == CACHED and self.result.settings.encoder != "pixels"

    @property
    def label(self) -> Text:
        """The method's name, with any test-time adaptation."""
        name, adapter = self.result.cell.label, self.result.settings.adapter
        if adapter != "none" and (added := spell("adapter", adapter)) not in name:
            name += f" + {added}"
        return marked(name, self.result.older_code)

    @property
    def conditions(self) -> str:
        """How the protocol departs from the default, and the cell's other settings under study."""
        cell, settings = self.result.cell, self.result.settings
        words = list(protocol.departures([self.result], IN_COLUMNS))
        if settings.dataset in DATASETS and settings.image_size != DATASETS[settings.dataset].side:
            words.append(f"images of {settings.image_size} px")
        said = {*IN_COLUMNS, *protocol.KEYS, *affecting("watching"), *cell.idle, "adapter"}
        axes = self.study.varying(self.study.results)
        effort = [key for key in EFFORT if getattr(settings, key) not in (DEFAULTS[key], 0)]
        words.append(describe(self.result.at([key for key in axes + effort if key not in said])))
        words.append(describe({key: settings.flat().get(key) for key in self.telling}))
        if self._has_encoder:
            words.append("costs leave out the frozen encoder")
        return "; ".join(filter(None, words))

    @property
    def plugins(self) -> list[registry.Plugin]:
        """The method, and any selector or test-time adaptation that was chosen for it."""
        settings = self.result.settings
        found = [registry.method_of(settings)]
        for kind in "selector", "adapter":
            if self.result.cell.given.get(kind, "none") != "none":
                found.append(registry.find(kind, getattr(settings, kind)))
        return found

    @property
    def command(self) -> str:
        """The command that trains the first seed."""
        return command(self.result, self.result.counted[0][0])

    def score(self, metric: str) -> tuple[float | None, Text]:
        """Return a metric's mean to sort by, and its text. A collapsed cell sorts last."""
        if self.result.settings.adapter != "none" and metrics.kind_of(metric) == "cost":
            cost = self._cost_with_training(metric)
            return cost, DASH if cost is None else cost_range([cost])
        found = self.result.estimate(metric)
        is_meaningless = self.result.collapsed and metrics.find(metric).is_ranked
        mean = round(found.mean, 6) if found and not is_meaningless else None
        return mean, entry(self.result, metric, bold=False, spread="se")

    def _cost_with_training(self, metric: str) -> float | None:
        """Return the mean cost of test-time adaptation with that of training the adapted model."""
        costs = []
        for run, record in self.result.counted:
            file = run.parent and self.study.records.status(run.parent.name).record
            if not file:
                return None
            both = [metric_of(each, metric) or 0 for each in (record, read_record(file))]
            costs.append(max(both) if metric == "memory_mb" else sum(both))
        return round(fmean(costs), 6)

    @property
    def curves(self) -> list[str]:
        """For each seed, accuracy over training as the points of an SVG line, 300 by 100."""
        lines = []
        for curve in (record["curve"] for record in self.result.records):
            steps = curve["step"] if curve["step"][-1] else range(1, len(curve["step"]) + 1)
            last = steps[-1]
            kept = thinned(len(steps), curve["task_end"], CURVE_POINTS)
            points = (f"{300 * steps[i] / last:.0f},{100 - curve['acc'][i]:.1f}" for i in kept)
            lines.append(" ".join(points))
        return lines if all(" " in line for line in lines) else []


def entries(studies: Sequence[StudyResults]) -> list[Entry]:
    """Return each cell once, from the study that has most of its seeds, best first."""
    found: dict[str, Entry] = {}
    for study in studies:
        for result in (result for result in study.results if result.counted):
            same = result.counted[0][0].cell
            if same not in found or len(result.counted) > len(found[same].result.counted):
                found[same] = Entry(study, result)
    alike: dict[tuple[str, ...], list[Entry]] = {}
    for line in found.values():
        shown = line.benchmark, line.label.plain, line.conditions, *line.facets.values()
        alike.setdefault(shown, []).append(line)
    lines = [line for group in alike.values() for line in _told_apart(group)]
    return sorted(lines, key=lambda each: -(each.score("final_acc")[0] or 0))


def _told_apart(lines: list[Entry]) -> list[Entry]:
    """Make lines that look alike show the settings in which they differ.

    Of those that differ only in what was measured along the way, the one with most seeds is kept.
    """
    flats = [line.result.settings.flat() for line in lines]
    ignored = {"seed", *affecting("watching")}
    keys = dict.fromkeys(key for flat in flats for key in flat if key not in ignored)
    telling = tuple(key for key in keys if len({repr(flat.get(key)) for flat in flats}) > 1)
    by_settings: dict[str, list[Entry]] = {}
    for line, flat in zip(lines, flats, strict=True):
        by_settings.setdefault(repr([flat.get(key) for key in telling]), []).append(line)
    kept = (max(same, key=lambda each: len(each.result.counted)) for same in by_settings.values())
    return [replace(line, telling=telling) for line in kept]


def by_benchmark(lines: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Group lines by benchmark, with those on whole datasets first, and then by size."""
    tables: dict[str, list[Entry]] = {}
    for line in lines:
        tables.setdefault(line.benchmark, []).append(line)
    return dict(sorted(tables.items(), key=lambda item: (item[1][0].is_partial, -len(item[1]))))


def choices(lines: Sequence[Entry]) -> dict[str, list[str]]:
    """Return the values of each filter, with numbers in order of size."""
    filters = {}
    for name in lines[0].facets if lines else ():
        values = {line.facets[name] for line in lines}
        filters[name] = sorted(values, key=lambda each: each.zfill(12) if each.isdigit() else each)
    return filters
