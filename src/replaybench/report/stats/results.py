"""A suite's records, arranged by study and cell."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from replaybench.plan.grid import Cell, StudyPlan
from replaybench.plan.quoted import Quoted, quoted_by
from replaybench.plan.records import Records, read_record
from replaybench.plan.runs import Run
from replaybench.plan.studies import FEWEST_SEEDS, Values
from replaybench.report.finished import FinishedRun
from replaybench.report.measures import add_measures
from replaybench.report.stats.statistics import Estimate, estimate
from replaybench.spec import metrics
from replaybench.spec.settings import Settings

Record = dict[str, Any]
Row = dict[str, Any]
EVEN_TEST_SETS = "cifar10", "cifar100", "tiny_imagenet"


def metric_of(record: Record, metric: str) -> float | None:
    if metric == "forward_transfer":
        return _forward_transfer(record)
    if metric == "final_acc_per_class" and metric not in record:  # as the earliest records lack it
        data = record["provenance"]["data"]
        is_even = record["settings"]["dataset"] in EVEN_TEST_SETS and not data["variant"]
        return record.get("final_acc_per_image") if is_even else None
    holders = record.get("measures", {}), record, *record["probes"].values()
    return next((holder[metric] for holder in holders if metric in holder), None)


def _forward_transfer(record: Record) -> float | None:
    """Accuracy on each task just before it is learned, less that of guessing."""
    matrix, classes = record["acc_matrix"], sum(map(len, record["task_classes"]))
    if record.get("learning_acc") is None or len(matrix) < 2:
        return None
    before = [matrix[task - 1][task] for task in range(1, len(matrix))]
    return None if None in before else sum(before) / len(before) - 100 / classes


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
        return not self.complete and not self.diverged and self.leading >= FEWEST_SEEDS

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
    def scored_images(self) -> int:
        """Early records do not say. For those this is too few, if anything."""
        run, record = self.finished[0]
        s, usual = run.settings, run.source.train_images // 10
        share = (s.classes or run.source.classes) / run.source.classes
        fewest = min(usual, (s.test_per_class or usual) * run.source.classes) * share
        return record.get("scored_images") or max(1, int(fewest))

    @property
    def run_ids(self) -> str:
        return " ".join(run.run_id for run, _ in self.counted or self.finished)

    def by_seed(self, metric: str) -> dict[int, float]:
        """Empty unless every run that counts has the metric."""
        values = {run.settings.seed: metric_of(record, metric) for run, record in self.counted}
        known = {seed: value for seed, value in values.items() if value is not None}
        return known if len(known) == len(values) else {}

    def scores(self, metric: str) -> dict[int, float]:
        """By seed, signed so that higher is better."""
        sign = -1 if metrics.find(metric).better == "lower" else 1
        return {seed: sign * value for seed, value in self.by_seed(metric).items()}

    def estimate(self, metric: str) -> Estimate | None:
        values = list(self.by_seed(metric).values())
        return estimate(values) if values else None


@dataclass(frozen=True)
class StudyResults:
    plan: StudyPlan
    results: list[Result]
    quoted: Sequence[Quoted] = ()

    @property
    def title(self) -> str:
        return self.plan.study.title or self.plan.name

    def where(self, wanted: Values) -> list[Result]:
        return [result for result in self.results if result.cell.matches(wanted)]

    def varying(self, results: Sequence[Result], but: Sequence[str] = ()) -> list[str]:
        """The study's axes on which these cells differ."""
        axes = (key for key in self.plan.axes if key not in but)
        return [key for key in axes if len(group(results, [key])) > 1]


def group(results: Sequence[Result], keys: Sequence[str]) -> list[tuple[Values, list[Result]]]:
    """Cells by their values on `keys`, in order of first appearance."""
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[repr([result.cell.value(key) for key in keys])].append(result)
    return [({k: own[0].cell.value(k) for k in keys}, own) for own in groups.values()]


def gather(records: Records) -> list[StudyResults]:
    loaded: dict[str, Record] = {}
    studies = []
    for study in records.plan.studies:
        results = []
        for index, cell in enumerate(study.cells):
            chosen, finished = records.chosen(study, index), []
            names = chosen.finals if chosen else []
            for name in names:
                if name not in loaded and (path := records.find(name)):
                    loaded[name] = read_record(path)
                if name in loaded:
                    finished.append((records.plan.runs[name], loaded[name]))
            planned = len(cell.candidates[0].finals) if cell.candidates else 0
            leading = len(list(itertools.takewhile(loaded.__contains__, names)))
            diverged = sum(records.divergence(name) is not None for name in names)
            older = any(records.is_stale(run.name) for run, _ in finished)
            files = [(records.find(run.name), record) for run, record in finished[:leading]]
            runs = [FinishedRun.at(records.project, file, record) for file, record in files if file]
            results.append(Result(cell, planned, finished, leading, diverged, older, runs))
        studies.append(StudyResults(study, results, quoted_by(study, records.project)))
    add_measures(records, loaded)
    return studies
