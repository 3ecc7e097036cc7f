"""Figures of what the probes measured."""

from itertools import accumulate
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.plan import displays
from replaybench.report.figures.canvas import band, look, mark_switches, panels
from replaybench.report.figures.curves import facets
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.wording import describe

MOST_COLOURS = 20


def _per_step(axes: Axes, results: list[Result], probe: str, key: str, label: str) -> None:
    for result in results:
        rows = [record["probes"][probe][key] for record in result.records]
        band(axes, range(1, len(rows[0]) + 1), rows, result, linewidth=0.6)
    lengths = results[0].records[0]["probes"][probe]["task_steps"]
    mark_switches(axes, list(accumulate(lengths))[:-1])
    axes.set(xlabel="Updates", ylabel=label, xlim=(0, sum(lengths)))


def drift(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """A row per method, on one scale: overlaid, the noisiest would hide the rest."""
    keys = study.varying(results, but=["method"])
    figure, places = panels(len(results), spec, 1, height=1.0, sharex=True, sharey=True)
    for axes, result in zip(places, results, strict=True):
        _per_step(axes, [result], "drift", "drift", "One-step drift")
        axes.set_title(describe({key: result.cell.value(key) for key in keys}))
        axes.label_outer()
    places[0].set_ylim(bottom=0)
    return figure


def gradient_norm(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    groups = facets(study, results)
    figure, axes = panels(2 * len(groups), spec, 2)
    places = iter(axes)
    for title, own in groups:
        for key, label in ("features", "task-1 features"), ("head", "task-1 head rows"):
            _per_step(place := next(places), own, "gradient_norm", key, f"Gradient L1, {label}")
            place.set(title=title)
            place.set_ylim(bottom=0)
    return figure


def features(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """A row per cell, from its first seed."""
    probes = [result.records[0]["probes"]["features"] for result in results]
    moments = max(1, *(len(probe["steps"]) for probe in probes))
    shared: dict[str, Any] = {"sharex": "row", "sharey": "row", "height": 1.55, "narrowest": 0.1}
    figure, axes = panels(len(results) * moments, spec, moments, **shared)
    for row, (result, probe) in enumerate(zip(results, probes, strict=True)):
        for column, step in enumerate(probe["steps"]):
            place = axes[row * moments + column]
            samples, rows = np.array(probe["samples"][column]), probe["prototypes"][column]
            palette = sns.color_palette("Set2", len(probe["classes"]))
            for label, shade, prototype in zip(probe["classes"], palette, rows, strict=True):
                x, y = samples[np.equal(probe["labels"], label)].T
                place.scatter(x, y, s=5, color=shade, linewidth=0, label=f"class {label}")
                x, y = prototype
                place.scatter(x, y, s=110, color=shade, marker="*", edgecolor="0.1", zorder=3)
            place.set(xticks=[], yticks=[], title=f"Update {step}" if row == 0 else "")
        axes[row * moments].set_ylabel(result.cell.label)
    axes[0].scatter([], [], s=80, color="white", marker="*", edgecolor="0.1", label="head row")
    return figure


def embedding(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """A panel per cell, from its first seed. Colours are classes, or tasks if those are many."""
    figure, places = panels(len(results), spec, 4, height=2.6 if len(results) == 1 else None)
    for axes, result in zip(places, results, strict=True):
        probe = result.records[0]["probes"]["embedding"]
        by, first = ("class", 0) if len(set(probe["class"])) <= MOST_COLOURS else ("task", 1)
        points, groups = np.array(probe["points"]), np.array(probe[by])
        names = np.unique(groups)
        palette = sns.color_palette("tab10" if len(names) <= 10 else "husl", len(names))
        for name, shade in zip(names, palette, strict=True):
            label = f"{by} {name + first}" if len(names) <= MOST_COLOURS else None
            if by == "class" and (known := result.records[0].get("class_names")):
                label = f" {known[name]}"  # the space keeps a leading underscore in the legend
            axes.plot(*points[groups == name].T, ".", markersize=2.5, color=shade, label=label)
        axes.set(title=_title(study, results, result), xticks=[], yticks=[])
    return figure


def buffer_overlap(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    groups = facets(study, results)
    figure, places = panels(len(groups), spec)
    for axes, (title, own) in zip(places, groups, strict=True):
        for result in own:
            rows = [record["probes"]["buffer_overlap"]["cosine"] for record in result.records]
            band(
                axes, tasks := range(1, len(rows[0]) + 1), rows, result, marker=look(result).marker
            )
        label = "Cosine to nearest held-out image"
        axes.set(xlabel="Task of the buffer item", ylabel=label, xticks=tasks, title=title)
    return figure


def perturbation(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """A row per cell. Bars are standard deviations over seeds."""
    readings = {"drop": "Accuracy lost (points)", "change": "L1 change of the softmax"}
    figure, axes = panels(2 * len(results), spec, 2)
    places = iter(axes)
    for result in results:
        probes = [record["probes"]["perturbation"] for record in result.records]
        shades = sns.color_palette("crest", len(probes[0]["tasks"]))
        for key, label in readings.items():
            place = next(places)
            for task, shade in enumerate(shades):
                for name, word, line in ("leading", "leading", "-"), ("rest", "other", ":"):
                    if name in probes[0]["tasks"][task]:
                        rows = np.array([probe["tasks"][task][name][key] for probe in probes])
                        style: Any = {
                            "color": shade,
                            "linestyle": line,
                            "marker": "o",
                            "markersize": 3,
                        }
                        style["label"] = f"task {task + 1}, {word} directions"
                        place.errorbar(
                            probes[0]["scales"],
                            rows.mean(0),
                            rows.std(0, ddof=len(rows) > 1),
                            **style,
                        )
            place.set(
                xlabel="Noise over feature length",
                ylabel=label,
                title=_title(study, results, result),
            )
    return figure


def spectrum(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """The mean over seeds, as far as it stays above rounding."""
    figure, places = panels(len(results), spec)
    for axes, result in zip(places, results, strict=True):
        seeds = [record["probes"]["perturbation"]["tasks"] for record in result.records]
        values = np.mean([[task["spectrum"] for task in tasks] for tasks in seeds], 0)
        for task, (own, shade) in enumerate(
            zip(values, sns.color_palette("crest", len(values)), strict=True), 1
        ):
            own = own[own > 1e-9 * own[0]]
            axes.semilogy(range(1, len(own) + 1), own, ".-", color=shade, label=f"task {task}")
        axes.set(xlabel="Rank", ylabel="Eigenvalue", title=_title(study, results, result))
        axes.locator_params("x", integer=True)
    return figure


def _title(study: StudyResults, results: list[Result], result: Result) -> str:
    at = {key: result.cell.value(key) for key in study.varying(results)}
    return describe(at | {"method": result.cell.label} if "method" in at else at)
