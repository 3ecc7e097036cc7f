"""Figures of accuracy as training goes on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.plan import displays
from replaybench.report.figures.canvas import band, look, mark_switches, panels
from replaybench.report.stats.results import Record, Result, StudyResults, group
from replaybench.report.wording import capital, describe

Reading = Callable[[Record], Sequence[float | None] | np.ndarray]
DISTINCT_POINTS, MOST_IN_A_COLUMN = 50, 6


def facets(
    study: StudyResults, results: list[Result], but: Sequence[str] = ()
) -> list[tuple[str, list[Result]]]:
    """A panel's title and cells, for each setting other than the method that varies."""
    keys = study.varying(results, but=["method", *but])
    return [(capital(describe(at)), own) for at, own in group(results, keys)]


def smoothed(values: Any, breaks: Sequence[int], window: int) -> np.ndarray:
    """A centred moving average that crosses no break. `breaks` are the last points of the tasks."""
    pieces = np.split(np.array(values, dtype=float), [point + 1 for point in breaks])
    means = (
        pd.Series(piece).rolling(window, min_periods=1, center=True).mean() for piece in pieces
    )
    return np.concatenate([each.to_numpy() for each in means])


def _window(results: list[Result], spec: displays.Figure) -> int:
    """The points in the moving average: odd, and enough to leave about `DISTINCT_POINTS`."""
    longest = max(len(result.records[0]["curve"]["step"]) for result in results)
    return spec.smooth or 1 + longest // DISTINCT_POINTS // 2 * 2


def _draw(axes: Axes, results: list[Result], reading: Reading, window: int) -> None:
    """Runs with a single task have no place among curves that average over tasks begun."""
    continual = [result for result in results if not result.cell.is_ceiling] or results
    shown = [r for r in continual if len(r.records[0]["curve"]["step"]) > 1] or continual
    for result in shown:
        steps = result.records[0]["curve"]["step"]
        own = window if result.settings.scored_within_tasks else 1
        rows = [smoothed(reading(each), each["curve"]["task_end"], own) for each in result.records]
        band(axes, steps, rows, result)
    curve = shown[0].records[0]["curve"]
    mark_switches(axes, [curve["step"][point] for point in curve["task_end"][:-1]])
    axes.set_xlabel(_with_window("Updates", window))
    axes.margins(x=0)


def _with_window(label: str, window: int) -> str:
    return f"{label} (moving average of {window} points)" if window > 1 else label


def _plot(
    study: StudyResults,
    results: list[Result],
    spec: displays.Figure,
    readings: Mapping[str, Reading],
) -> Figure:
    groups, window = facets(study, results), _window(results, spec)
    if len(group(results, ["method"])) > MOST_IN_A_COLUMN:
        spec = spec.model_copy(update={"width": spec.width or "text"})
    across = 3 if len(readings) == 1 else len(readings)
    figure, axes = panels(len(groups) * len(readings), spec, across, sharey=True)
    places = iter(axes)
    for title, own in groups:
        for label, reading in readings.items():
            _draw(place := next(places), own, reading, window)
            place.set(title=title, ylabel=label)
    return figure


def _begun(record: Record) -> list[float]:
    return record["curve"]["acc"]


def anytime(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    return _plot(study, results, spec, {"Accuracy on seen tasks (%)": _begun})


def incremental(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    groups = facets(study, results)
    figure, places = panels(len(groups), spec, sharey=True)
    for axes, (title, own) in zip(places, groups, strict=True):
        for result in (result for result in own if not result.cell.is_ceiling):
            curves = [record["curve"] for record in result.records]
            rows = [[curve["acc"][point] for point in curve["task_end"]] for curve in curves]
            band(axes, range(1, len(rows[0]) + 1), rows, result, marker=look(result).marker)
        axes.set(xlabel="Tasks learned", ylabel="Accuracy on seen tasks (%)", title=title)
        axes.locator_params("x", integer=True)
    return figure


def task_switch(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    def first(record: Record) -> list[float]:
        return [row[0] for row in record["curve"]["task_acc"]]

    readings = {"Accuracy on seen tasks (%)": _begun, "Accuracy on task 1 (%)": first}
    raw = spec.model_copy(update={"smooth": spec.smooth or 1})  # the sudden drop is its subject
    return _plot(study, results, raw, readings)


def current_task(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    def current(record: Record) -> list[float]:
        curve = record["curve"]
        return [row[task] for row, task in zip(curve["task_acc"], curve["task"], strict=True)]

    return _plot(study, results, spec, {"Accuracy on the current task (%)": current})


def compute(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """A run's nominal cost is spread evenly over its samples."""
    groups, window = facets(study, results), _window(results, spec)
    figure, places = panels(len(groups), spec)
    for axes, (title, own) in zip(places, groups, strict=True):
        for result in own:
            records = result.records
            share = np.array(records[0]["curve"]["samples"]) / records[0]["samples_seen"]
            cost = share * np.mean([record["tflops"] for record in records])
            curves = [record["curve"] for record in records]
            rows = [
                smoothed(np.mean(np.array(c["task_acc"], float), 1), c["task_end"], window)
                for c in curves
            ]
            band(axes, cost, rows, result)
        label = _with_window("Cumulative TFLOPs", window)
        axes.set(xlabel=label, ylabel="Accuracy on all classes (%)", title=title)
        axes.set_ylim(bottom=0)
        axes.set_xlim(left=0)
    return figure
