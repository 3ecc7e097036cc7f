"""Load a suite's records, and arrange them by study and cell.

A cell is one method under one set of settings, with a run for each seed.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from replaybench.config import metrics
from replaybench.plan.grid import Cell, StudyPlan
from replaybench.plan.quoted import Quoted, quoted_by
from replaybench.plan.records import Records, read_record
from replaybench.plan.runs import Run
from replaybench.plan.studies import FEWEST_SEEDS, Values
from replaybench.plugins import registry
from replaybench.report.finished import FinishedRun
from replaybench.report.measures import add_measures
from replaybench.report.stats.record_metrics import Record, metric_of
from replaybench.report.stats.sampling import has_collapsed, metric_variance
from replaybench.report.stats.statistics import Estimate, Scores, estimate
from replaybench.report.wording import describe, listed, spell
from replaybench.settings import Settings

Row = dict[str, Any]
"""A line of one of the report's CSV files."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The results of one cell."""

    cell: Cell
    planned: int
    """The number of seeds that the study asks for."""
    finished: list[tuple[Run, Record]]
    runs: Sequence[FinishedRun]
    """The finished runs with their files, from the first seed up to the first missing one."""
    diverged: int
    failed: int
    """How many of its runs, or of its hyperparameter search's, failed in this build."""
    collapsed: int
    """How many of `runs` ended no better than guessing."""
    older_code: bool
    """Whether its records were made by code that has since changed."""

    @property
    def settings(self) -> Settings:
        """The cell's settings, including any that a search chose."""
        return self.finished[0][0].settings if self.finished else self.cell.settings

    @property
    def complete(self) -> bool:
        """Whether every planned seed has finished."""
        return 0 < self.planned == len(self.finished)

    @property
    def interim(self) -> bool:
        """Whether the first seeds are enough for a verdict, while later ones are missing.

        The order of seeds is fixed beforehand, so which ones count never depends on their results.
        """
        return not self.complete and not self.failure and len(self.runs) >= FEWEST_SEEDS

    @property
    def failure(self) -> str | None:
        """The word `diverged` or `failed`, if a run did. The other seeds are then not averaged."""
        if self.diverged:
            return "diverged"
        return "failed" if self.failed else None

    @property
    def counted(self) -> list[tuple[Run, Record]]:
        """The runs that the cell's means are taken over. It is empty if too few have finished."""
        return self.finished[: len(self.runs)] if self.complete or self.interim else []

    @property
    def records(self) -> list[Record]:
        """The records of the runs that count."""
        return [record for _, record in self.counted]

    @property
    def run_ids(self) -> str:
        """The ids of the runs that count, or else of all finished runs, separated by spaces."""
        return " ".join(run.run_id for run, _ in self.counted or self.finished)

    def repeats(self, other: "Result") -> bool:
        """Return whether two cells share a run, or all their runs ended alike, bit for bit."""
        names = {run.name for run, _ in self.finished}
        if any(run.name in names for run, _ in other.finished):
            return True
        return bool(names) and self._outcomes() == other._outcomes()

    def _outcomes(self) -> list[Any]:
        keys = "weights_sha256", "final_acc", "acc_matrix", "tflops_measured"
        return [[run.settings.adapter, *map(record.get, keys)] for run, record in self.finished]

    def by_seed(self, metric: str) -> dict[int, float]:
        """Return a metric's value for each seed, or nothing if any run that counts lacks it."""
        values = {run.settings.seed: metric_of(record, metric) for run, record in self.counted}
        known = {seed: value for seed, value in values.items() if value is not None}
        return known if len(known) == len(values) else {}

    def scores(self, metric: str) -> Scores:
        """Return a metric by seed, signed so that higher is better, with its test-set variance."""
        if not (values := self.by_seed(metric)):
            return Scores({})
        mean = sum(values.values()) / len(values)
        variances = [metric_variance(run, record, metric, mean) for run, record in self.counted]
        sign = -1 if metrics.find(metric).better == "lower" else 1
        signed = {seed: sign * value for seed, value in values.items()}
        return Scores(signed, sum(variances) / len(variances))

    def estimate(self, metric: str) -> Estimate | None:
        """Return a metric's mean and standard error over seeds, if the cell has that metric."""
        values = list(self.by_seed(metric).values())
        return estimate(values) if values else None

    def at(self, keys: Sequence[str]) -> Values:
        """Return the cell's values of these settings."""
        return {key: self.cell.value(key) for key in keys}


@dataclass(frozen=True)
class StudyResults:
    """The results of one study: a `Result` for each of its cells, in the plan's order."""

    records: Records
    """Those of the whole suite."""
    plan: StudyPlan
    results: list[Result]
    quoted: Sequence[Quoted]
    """Other people's numbers, from the user's file."""

    @property
    def title(self) -> str:
        """The study's title, or else its datasets, with its name if the suite has others."""
        if self.plan.study.title:
            return self.plan.study.title
        datasets = listed(spell("dataset", result.settings.dataset) for result in self.results)
        name = f" ({self.plan.name})" if len(self.records.plan.studies) > 1 else ""
        return f"Results on {datasets}{name}"

    @property
    def smoke(self) -> bool:
        """Whether this is a smoke test, in which nothing is judged or ranked."""
        return self.records.plan.smoke

    @cached_property
    def conditions(self) -> list[str]:
        """The settings, other than the method, in which the study's cells differ."""
        return self.varying(self.results, but=["method"])

    def condition_of(self, result: Result) -> str:
        """Describe a cell by its values of `conditions`, as in "CIFAR-10, buffer 200"."""
        return describe(result.at(self.conditions))

    def where(self, wanted: Values) -> list[Result]:
        """Return the cells that have these settings."""
        return [result for result in self.results if result.cell.matches(wanted)]

    def varying(self, results: Sequence[Result], but: Sequence[str] = ()) -> list[str]:
        """Return the axes of the study's grid on which these cells differ, except `but`."""
        axes = (key for key in self.plan.axes if key not in but)
        return [key for key in axes if len(group(results, [key])) > 1]

    def spreads_over(self, results: Sequence[Result], key: str) -> bool:
        """Return whether a setting is an axis of these cells, or differs where it is used."""
        using = [result for result in results if key not in result.cell.idle]
        if key == "buffer":
            using = [result for result in using if result.settings.buffer]
        return key in self.varying(results) or len(group(using, [key])) > 1


def group(results: Sequence[Result], keys: Sequence[str]) -> list[tuple[Values, list[Result]]]:
    """Group cells by their values of `keys`, in order of first appearance."""
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[repr(result.at(keys))].append(result)
    return [(members[0].at(keys), members) for members in groups.values()]


def without_ceilings(results: Sequence[Result]) -> list[Result]:
    """Return the cells that are not upper bounds, as joint training is."""
    return [result for result in results if not result.cell.is_ceiling]


def comparable_metrics(results: Sequence[Result], names: Sequence[str]) -> list[str]:
    """Return these metrics, with measured TFLOPs for `tflops` if that would mix two conventions.

    `tflops` is a paper's nominal count for some methods, and is measured for the others.
    """
    is_nominal = {
        registry.method_of(settings).about.passes is not None and not settings.breaks_convention
        for settings in (result.settings for result in results)
    }
    if len(is_nominal) > 1:
        names = ["tflops_measured" if name == "tflops" else name for name in names]
    return list(dict.fromkeys(names))


def gather(records: Records) -> list[StudyResults]:
    """Read a suite's records, add the user's metrics to them, and arrange them by study."""
    loaded: dict[str, Record] = {}
    studies = []
    for study in records.plan.studies:
        results = [_load_cell(records, study, index, loaded) for index in range(len(study.cells))]
        studies.append(StudyResults(records, study, results, quoted_by(study, records.project)))
    add_measures(records, loaded)
    return studies


def _load_cell(records: Records, study: StudyPlan, index: int, loaded: dict[str, Record]) -> Result:
    """Load one cell. `loaded` caches records by run name, since studies share runs."""
    cell, chosen = study.cells[index], records.chosen(study, index)
    names = chosen.finals if chosen else []
    statuses = {name: records.status(name) for name in names}
    files = {name: status.record for name, status in statuses.items() if status.record}
    for name, file in files.items():
        if name not in loaded:
            loaded[name] = read_record(file)
    finished = [(records.plan.runs[name], loaded[name]) for name in files]
    leading = list(itertools.takewhile(files.__contains__, names))
    collapsed = [has_collapsed(run, record) for run, record in finished[: len(leading)]]
    return Result(
        cell=cell,
        planned=len(cell.candidates[0].finals) if cell.candidates else 0,
        finished=finished,
        runs=[FinishedRun.at(records.project, files[name], loaded[name]) for name in leading],
        diverged=sum(status.divergence is not None for status in statuses.values()),
        failed=sum(_has_failed(records, name) for name in names or cell.trials),
        collapsed=0 if records.plan.smoke else sum(collapsed),
        older_code=any(statuses[name].is_stale for name in files),
    )


def _has_failed(records: Records, name: str) -> bool:
    """Return whether a run has no record because it, or a run that it starts from, failed."""
    run = records.plan.runs[name]
    failed = any(each.name in records.plan.failed for each in (run, *run.ancestors))
    return failed and not records.status(name).has_ended
