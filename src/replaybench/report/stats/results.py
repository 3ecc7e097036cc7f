"""A suite's records, arranged by study and cell."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from replaybench.config import metrics
from replaybench.plan.grid import Cell, StudyPlan
from replaybench.plan.quoted import Quoted, quoted_by
from replaybench.plan.records import Records, read_record
from replaybench.plan.runs import Run
from replaybench.plan.studies import FEWEST_SEEDS, Values
from replaybench.report.finished import FinishedRun
from replaybench.report.measures import add_measures
from replaybench.report.stats.sampling import EVEN_TEST_SETS, has_collapsed, metric_variance
from replaybench.report.stats.statistics import Estimate, Scores, estimate
from replaybench.settings import Settings

Record = dict[str, Any]
Row = dict[str, Any]


def metric_of(record: Record, metric: str) -> float | None:
    """A record's value of a metric. None if it has none, or if the protocol alone decides it."""
    if fixed_by_protocol(record, metric):
        return None
    if metric == "forward_transfer":
        return _forward_transfer(record)
    if metric == "final_acc_per_class" and metric not in record:  # as the earliest records lack it
        data = record["provenance"]["data"]
        is_even = record["settings"]["dataset"] in EVEN_TEST_SETS and not data["variant"]
        return record.get("final_acc_per_image") if is_even else None
    holders = record.get("measures", {}), record, *record["probes"].values()
    return next((holder[metric] for holder in holders if metric in holder), None)


def fixed_by_protocol(record: Record, metric: str) -> str | None:
    """Why every method has the same value of this metric under the run's protocol, if it has."""
    within_task = record["settings"].get("predict_over") == "task"
    tasks = record["task_classes"]
    if metric == "forward_transfer" and all(tasks) and not within_task:
        return "a class is not predicted before it is learned, unless 'predict_over' is task"
    if metric == "newest_task_errors" and within_task:
        return "with 'predict_over: task', no image is given a class of another task"
    if metric == "within_task_acc" and all(len(classes) == 1 for classes in tasks):
        return "each task has one class"
    if metric == "mislabelled" and not record["settings"].get("label_noise"):
        return "there is no 'label_noise'"
    return None


def _forward_transfer(record: Record) -> float | None:
    """Accuracy on each task just before it is learned, less that of guessing."""
    matrix, tasks = record["acc_matrix"], record["task_classes"]
    if record.get("learning_acc") is None or len(matrix) < 2:
        return None
    gains = []
    for task in range(1, len(matrix)):
        if (before := matrix[task - 1][task]) is None:
            return None
        within_task = record["settings"].get("predict_over") == "task"
        choices = len(tasks[task]) if within_task else sum(map(len, tasks))
        gains.append(before - 100 / choices)
    return sum(gains) / len(gains)


@dataclass(frozen=True)
class Result:
    """One cell."""

    cell: Cell
    planned: int
    finished: list[tuple[Run, Record]]
    leading: int = 0
    """How many of its seeds have finished, counting from the first and stopping at a gap."""
    diverged: int = 0
    older_code: bool = False
    """If so, one older version made all of its runs."""
    runs: Sequence[FinishedRun] = ()
    """With their files, for those that count."""
    failed: int = 0
    """How many of its runs, or of its search's, failed in this build."""
    collapsed: int = 0
    """How many of its leading runs ended no better than guessing."""

    @property
    def settings(self) -> Settings:
        """With what any search chose."""
        return self.finished[0][0].settings if self.finished else self.cell.settings

    @property
    def complete(self) -> bool:
        return 0 < self.planned == len(self.finished)

    @property
    def interim(self) -> bool:
        """Its first seeds are enough for a verdict, and the rest are still to come.

        The order of seeds is fixed beforehand, so which ones count never depends on their results.
        """
        return not self.complete and not self.mishap and self.leading >= FEWEST_SEEDS

    @property
    def mishap(self) -> str | None:
        """`diverged` or `failed`, if a run did. Its other seeds are not averaged without it."""
        if self.diverged:
            return "diverged"
        return "failed" if self.failed else None

    @property
    def counted(self) -> list[tuple[Run, Record]]:
        """The runs behind the cell's figures. It has no figures if there are none."""
        return self.finished[: self.leading] if self.complete or self.interim else []

    @property
    def records(self) -> list[Record]:
        return [record for _, record in self.counted]

    def repeats(self, other: "Result") -> bool:
        """Whether they share a run, or all their runs ended alike, bit for bit."""
        names, ends = zip(*(each._outcomes() for each in (self, other)), strict=True)
        return bool(names[0] & names[1]) or (bool(ends[0]) and ends[0] == ends[1])

    def _outcomes(self) -> tuple[set[str], list[Any]]:
        keys = "weights_sha256", "final_acc", "acc_matrix", "tflops_measured"
        ends = [[run.settings.adapter, *map(record.get, keys)] for run, record in self.finished]
        return {run.name for run, _ in self.finished}, ends

    @property
    def run_ids(self) -> str:
        return " ".join(run.run_id for run, _ in self.counted or self.finished)

    def by_seed(self, metric: str) -> dict[int, float]:
        """Empty unless every run that counts has the metric."""
        values = {run.settings.seed: metric_of(record, metric) for run, record in self.counted}
        known = {seed: value for seed, value in values.items() if value is not None}
        return known if len(known) == len(values) else {}

    def scores(self, metric: str) -> Scores:
        """By seed, signed so that higher is better, with the test set's share of their error."""
        if not (values := self.by_seed(metric)):
            return Scores({})
        mean = sum(values.values()) / len(values)
        variances = [metric_variance(run, record, metric, mean) for run, record in self.counted]
        sign = -1 if metrics.find(metric).better == "lower" else 1
        signed = {seed: sign * value for seed, value in values.items()}
        return Scores(signed, sum(variances) / len(variances))

    def estimate(self, metric: str) -> Estimate | None:
        values = list(self.by_seed(metric).values())
        return estimate(values) if values else None


@dataclass(frozen=True)
class StudyResults:
    plan: StudyPlan
    results: list[Result]
    quoted: Sequence[Quoted] = ()
    smoke: bool = False
    """Its runs only show that the pipeline works, so nothing is judged or ranked."""

    @property
    def title(self) -> str:
        return self.plan.study.title or self.plan.name

    def where(self, wanted: Values) -> list[Result]:
        return [result for result in self.results if result.cell.matches(wanted)]

    def varying(self, results: Sequence[Result], but: Sequence[str] = ()) -> list[str]:
        """The study's axes on which these cells differ."""
        axes = (key for key in self.plan.axes if key not in but)
        return [key for key in axes if len(group(results, [key])) > 1]

    def spreads_over(self, results: Sequence[Result], key: str) -> bool:
        """Whether a setting is an axis of these cells, or differs among those that use it."""
        using = [r for r in results if key not in r.cell.idle]
        if key == "buffer":
            using = [result for result in using if result.settings.buffer]
        return key in self.varying(results) or len(group(using, [key])) > 1


def group(results: Sequence[Result], keys: Sequence[str]) -> list[tuple[Values, list[Result]]]:
    """Cells by their values on `keys`, in order of first appearance."""
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[repr([result.cell.value(key) for key in keys])].append(result)
    return [({k: own[0].cell.value(k) for k in keys}, own) for own in groups.values()]


def _failures(records: Records, names: Sequence[str]) -> int:
    """How many of these runs have no record because they, or a run that they start from, failed."""
    if not records.plan.failed:
        return 0
    unfinished = (records.plan.runs[name] for name in names if not records.status(name).has_ended)
    lineages = ({each.name for each in (run, *run.ancestors)} for run in unfinished)
    return sum(not lineage.isdisjoint(records.plan.failed) for lineage in lineages)


def gather(records: Records) -> list[StudyResults]:
    loaded: dict[str, Record] = {}
    studies, smoke = [], records.plan.smoke
    for study in records.plan.studies:
        results = []
        for index, cell in enumerate(study.cells):
            chosen, finished = records.chosen(study, index), []
            names = chosen.finals if chosen else []
            for name in names:
                if name not in loaded and (path := records.status(name).record):
                    loaded[name] = read_record(path)
                if name in loaded:
                    finished.append((records.plan.runs[name], loaded[name]))
            planned = len(cell.candidates[0].finals) if cell.candidates else 0
            leading = len(list(itertools.takewhile(loaded.__contains__, names)))
            diverged = sum(records.status(name).divergence is not None for name in names)
            older = any(records.status(run.name).is_stale for run, _ in finished)
            files = [
                (records.status(run.name).record, record) for run, record in finished[:leading]
            ]
            runs = [FinishedRun.at(records.project, file, record) for file, record in files if file]
            failed = _failures(records, names or cell.trials)
            collapsed = 0 if smoke else sum(has_collapsed(*each) for each in finished[:leading])
            results.append(
                Result(cell, planned, finished, leading, diverged, older, runs, failed, collapsed)
            )
        studies.append(StudyResults(study, results, quoted_by(study, records.project), smoke))
    add_measures(records, loaded)
    return studies
