"""Figures of accuracy as training goes on."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.plan import studies
from replaybench.report.figures.canvas import band, mark_switches, panels
from replaybench.report.stats.results import Record, Result, StudyResults, group
from replaybench.report.wording import describe

Reading = Callable[[Record], Sequence[float | None] | np.ndarray]


def facets(
    study: StudyResults, results: list[Result], but: Sequence[str] = ()
) -> list[tuple[str, list[Result]]]:
    """A panel's title and cells, for each setting other than the method that varies."""
    keys = study.varying(results, but=["method", *but])
    return [(describe(at), own) for at, own in group(results, keys)]


def _draw(axes: Axes, results: list[Result], reading: Reading, label: str) -> None:
    """Runs with a single task have no place among curves that average over tasks begun."""
    continual = [result for result in results if not result.cell.is_ceiling]
    shown = [r for r in continual or results if len(r.records[0]["curve"]["step"]) > 1]
    for result in shown:
        steps = result.records[0]["curve"]["step"]
        band(axes, steps, [reading(record) for record in result.records], result, width=0.9)
    for curve in (result.records[0]["curve"] for result in shown[:1]):
        mark_switches(axes, [curve["step"][point] for point in curve["task_end"][:-1]])
    axes.set(xlabel="Updates", ylabel=label, ylim=(0, 100))
    axes.margins(x=0)


def _plot(study: StudyResults, results: list[Result], readings: Mapping[str, Reading]) -> Figure:
    groups = facets(study, results)
    figure, axes = panels(len(groups) * len(readings), 3 if len(readings) == 1 else len(readings))
    places = iter(axes)
    for title, own in groups:
        for label, reading in readings.items():
            _draw(place := next(places), own, reading, label)
            place.set_title(title)
    return figure


def _begun(record: Record) -> list[float]:
    return record["curve"]["acc"]


def anytime(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    return _plot(study, results, {"Accuracy on tasks begun (%)": _begun})


def incremental(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    groups = facets(study, results)
    figure, places = panels(len(groups), sharey=True)
    for axes, (title, own) in zip(places, groups, strict=True):
        for result in (result for result in own if not result.cell.is_ceiling):
            curves = [record["curve"] for record in result.records]
            rows = [[curve["acc"][point] for point in curve["task_end"]] for curve in curves]
            band(axes, range(1, len(rows[0]) + 1), rows, result, width=1.3)
        axes.set(xlabel="Tasks learned", ylabel="Accuracy on those tasks (%)", title=title)
        axes.locator_params("x", integer=True)
    return figure


def task_switch(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    def first(record: Record) -> list[float]:
        return [row[0] for row in record["curve"]["task_acc"]]

    readings = {"Accuracy on tasks begun (%)": _begun, "Accuracy on task 1 (%)": first}
    return _plot(study, results, readings)


def current_task(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    def current(record: Record) -> list[float]:
        curve = record["curve"]
        return [row[task] for row, task in zip(curve["task_acc"], curve["task"], strict=True)]

    return _plot(study, results, {"Accuracy on the current task (%)": current})


def compute(study: StudyResults, results: list[Result], spec: studies.Figure) -> Figure:
    """A run's nominal cost is spread evenly over its samples."""
    groups = facets(study, results)
    figure, places = panels(len(groups))
    for axes, (title, own) in zip(places, groups, strict=True):
        for result in own:
            records = result.records
            share = np.array(records[0]["curve"]["samples"]) / records[0]["samples_seen"]
            cost = share * np.mean([record["tflops"] for record in records])
            band(
                axes, cost, [np.mean(r["curve"]["task_acc"], axis=1) for r in records], result, 0.9
            )
        axes.set(xlabel="Cumulative TFLOPs", ylabel="Accuracy on all classes (%)", title=title)
        axes.set_ylim(bottom=0)
        axes.set_xlim(left=0)
    return figure
