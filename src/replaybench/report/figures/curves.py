"""Figures of accuracy as training goes on. Each public function draws the kind of its name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.plan import displays
from replaybench.report.figures import canvas, styles
from replaybench.report.stats.record_metrics import Record
from replaybench.report.stats.results import (
    Result,
    StudyResults,
    comparable_metrics,
    group,
    without_ceilings,
)

Reading = Callable[[Record], Sequence[float | None] | np.ndarray]
"""Takes a record, and returns a value for each point of its curve."""
DISTINCT_POINTS = 50
MOST_METHODS_IN_A_COLUMN = 6
SEEN_TASKS = "Accuracy on seen tasks (%)"


def smoothed(values: Any, breaks: Sequence[int], window: int) -> np.ndarray:
    """Return a centred moving average that crosses none of `breaks`, the tasks' last points."""
    pieces = np.split(np.array(values, dtype=float), [point + 1 for point in breaks])
    windows = (pd.Series(piece).rolling(window, min_periods=1, center=True) for piece in pieces)
    return np.concatenate([each.mean() for each in windows])


def _window(results: list[Result], spec: displays.Figure) -> int:
    """Return the size of the moving average: odd, and enough to leave about `DISTINCT_POINTS`."""
    longest = max(len(result.records[0]["curve"]["step"]) for result in results)
    return spec.smooth or 1 + longest // DISTINCT_POINTS // 2 * 2


def _draw(axes: Axes, results: list[Result], reading: Reading, window: int) -> None:
    """Draw each cell's curve. Joint training has one task, and is drawn only if it is alone."""
    continual = without_ceilings(results) or results
    shown = [r for r in continual if len(r.records[0]["curve"]["step"]) > 1] or continual
    for result in shown:
        steps = result.records[0]["curve"]["step"]
        size = window if result.settings.scored_within_tasks else 1
        rows = [smoothed(reading(each), each["curve"]["task_end"], size) for each in result.records]
        canvas.band(axes, steps, rows, result)
    curve = shown[0].records[0]["curve"]
    canvas.mark_switches(axes, [curve["step"][point] for point in curve["task_end"][:-1]])
    axes.set_xlabel(_with_window("Updates", window))
    axes.margins(x=0)


def _with_window(label: str, window: int) -> str:
    return f"{label} ({window}-point average)" if window > 1 else label


def _plot(
    study: StudyResults,
    results: list[Result],
    spec: displays.Figure,
    readings: Mapping[str, Reading],
) -> Figure:
    """Draw a panel for each condition and reading. `readings` are by their axis label."""
    groups, window = canvas.facets(study, results), _window(results, spec)
    if len(group(results, ["method"])) > MOST_METHODS_IN_A_COLUMN:
        spec = spec.model_copy(update={"width": spec.width or "text"})
    across = 3 if len(readings) == 1 else len(readings)
    figure, panels = canvas.panels(len(groups) * len(readings), spec, across, sharey=True)
    for title, cells in groups:
        for label, reading in readings.items():
            axes = panels.pop(0)
            _draw(axes, cells, reading, window)
            axes.set(title=title, ylabel=label)
    return figure


def _on_seen_tasks(record: Record) -> list[float]:
    return record["curve"]["acc"]


def _on_first_task(record: Record) -> list[float]:
    return [row[0] for row in record["curve"]["task_acc"]]


def _on_current_task(record: Record) -> list[float]:
    curve = record["curve"]
    return [row[task] for row, task in zip(curve["task_acc"], curve["task"], strict=True)]


def anytime(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the accuracy on the tasks seen so far, throughout training."""
    return _plot(study, results, spec, {SEEN_TASKS: _on_seen_tasks})


def task_switch(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the accuracy on seen tasks beside that on the first, unsmoothed to show the drop."""
    readings = {SEEN_TASKS: _on_seen_tasks, "Accuracy on task 1 (%)": _on_first_task}
    return _plot(study, results, spec.model_copy(update={"smooth": spec.smooth or 1}), readings)


def current_task(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the accuracy on the task being learned, throughout training."""
    return _plot(study, results, spec, {"Accuracy on the current task (%)": _on_current_task})


def incremental(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the accuracy on the tasks seen so far, after each task."""
    figure, panels = canvas.panels_by_condition(study, results, spec, sharey=True)
    for axes, cells in panels:
        for result in without_ceilings(cells):
            curves = [record["curve"] for record in result.records]
            rows = [[curve["acc"][point] for point in curve["task_end"]] for curve in curves]
            marker = styles.style_of(result).marker
            canvas.band(axes, range(1, len(rows[0]) + 1), rows, result, marker=marker)
        axes.set(xlabel="Tasks learned", ylabel=SEEN_TASKS)
        axes.locator_params("x", integer=True)
    return figure


def compute(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the accuracy on all classes against compute, which is spread evenly over the samples."""
    window = _window(results, spec)
    (cost,) = comparable_metrics(results, ["tflops"])
    figure, panels = canvas.panels_by_condition(study, results, spec)
    for axes, cells in panels:
        for result in cells:
            records = result.records
            share = np.array(records[0]["curve"]["samples"]) / records[0]["samples_seen"]
            rows = []
            for curve in (record["curve"] for record in records):
                accuracy = np.array(curve["task_acc"], float).mean(1)
                rows.append(smoothed(accuracy, curve["task_end"], window))
            canvas.band(axes, share * np.mean([record[cost] for record in records]), rows, result)
        label = _with_window("Cumulative TFLOPs", window)
        axes.set(xlabel=label, ylabel="Accuracy on all classes (%)", xlim=(0, None), ylim=(0, None))
        axes.locator_params("x", nbins=4)  # small costs have long labels
    return figure
