"""Figures of what the probes measured. Each function draws the figure kind of its name."""

from itertools import accumulate

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.plan import displays
from replaybench.report.figures import canvas, styles
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.wording import describe

MOST_COLOURS = 20


def _per_step(axes: Axes, results: list[Result], probe: str, key: str, label: str) -> None:
    """Draw a quantity that a probe recorded at every training step."""
    for result in results:
        rows = [record["probes"][probe][key] for record in result.records]
        canvas.band(axes, range(1, len(rows[0]) + 1), rows, result, linewidth=0.6)
    lengths = results[0].records[0]["probes"][probe]["task_steps"]
    canvas.mark_switches(axes, list(accumulate(lengths))[:-1])
    axes.set(xlabel="Updates", ylabel=label, xlim=(0, sum(lengths)))


def drift(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the drift of old features, in a row for each cell, so that none hides another."""
    keys = study.varying(results, but=["method"])
    figure, panels = canvas.panels(len(results), spec, 1, height=1.0, sharex=True, sharey=True)
    for axes, result in zip(panels, results, strict=True):
        _per_step(axes, [result], "drift", "drift", "One-step drift")
        axes.set_title(describe(result.at(keys)))
        axes.label_outer()
    panels[0].set_ylim(bottom=0)
    return figure


def gradient_norm(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the norm of the gradients that reach the first task's features and head rows."""
    groups = canvas.facets(study, results)
    figure, panels = canvas.panels(2 * len(groups), spec, 2)
    for title, cells in groups:
        for key, label in ("features", "task-1 features"), ("head", "task-1 head rows"):
            axes = panels.pop(0)
            _per_step(axes, cells, "gradient_norm", key, f"Gradient L1, {label}")
            axes.set(title=title, ylim=(0, None))
    return figure


def features(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw snapshots of features and head rows in 2-D, in a row for each cell's first seed."""
    probes = [result.records[0]["probes"]["features"] for result in results]
    across = max(1, *(len(probe["steps"]) for probe in probes))
    figure, panels = canvas.panels(
        len(results) * across, spec, across, height=1.55, narrowest=0.1, sharex="row", sharey="row"
    )
    for row, (result, probe) in enumerate(zip(results, probes, strict=True)):
        palette = sns.color_palette("Set2", len(probe["classes"]))
        for column, step in enumerate(probe["steps"]):
            axes = panels[row * across + column]
            samples, prototypes = np.array(probe["samples"][column]), probe["prototypes"][column]
            for label, colour, prototype in zip(probe["classes"], palette, prototypes, strict=True):
                x, y = samples[np.equal(probe["labels"], label)].T
                axes.scatter(x, y, s=5, color=colour, linewidth=0, label=f"class {label}")
                x, y = prototype
                axes.scatter(x, y, s=110, color=colour, marker="*", edgecolor="0.1", zorder=3)
            axes.set(xticks=[], yticks=[], title=f"Update {step}" if row == 0 else "")
        panels[row * across].set_ylabel(result.cell.label)
    panels[0].scatter([], [], s=80, color="white", marker="*", edgecolor="0.1", label="head row")
    return figure


def embedding(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the t-SNE of each cell's first seed. Colours are classes, or tasks if those are many."""
    height = 2.6 if len(results) == 1 else None
    figure, panels = canvas.panels_by_cell(study, results, spec, across=4, height=height)
    for axes, result in panels:
        probe = result.records[0]["probes"]["embedding"]
        if len(set(probe["class"])) <= MOST_COLOURS:
            groups, known = np.array(probe["class"]), result.runs[0].class_names
            names = {k: f"class {known[k]}" if known[k].isdigit() else known[k] for k in groups}
        else:
            groups = np.array(probe["task"])
            names = {task: f"task {task + 1}" for task in groups}
        points = np.array(probe["points"])
        palette = sns.color_palette("tab10" if len(names) <= 10 else "husl", len(names))
        for key, colour in zip(sorted(names), palette, strict=True):
            label = f" {names[key]}" if len(names) <= MOST_COLOURS else None  # see legend_label
            axes.plot(*points[groups == key].T, ".", markersize=2.5, color=colour, label=label)
        axes.set(xticks=[], yticks=[])
    return figure


def buffer_overlap(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw how close each task's exemplars are to held-out images of their class."""
    figure, panels = canvas.panels_by_condition(study, results, spec)
    for axes, cells in panels:
        for result in cells:
            rows = [record["probes"]["buffer_overlap"]["cosine"] for record in result.records]
            tasks = range(1, len(rows[0]) + 1)
            canvas.band(axes, tasks, rows, result, marker=styles.style_of(result).marker)
        label = "Cosine to nearest held-out image"
        axes.set(xlabel="Task of the buffer item", ylabel=label, xticks=tasks)
    return figure


def perturbation(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the effect of noise along the leading and the other feature directions, by task."""
    readings = {"drop": "Accuracy lost (points)", "change": "L1 change of the softmax"}
    figure, panels = canvas.panels(2 * len(results), spec, 2)
    for result in results:
        probes = [record["probes"]["perturbation"] for record in result.records]
        for key, label in readings.items():
            axes = panels.pop(0)
            _noise_lines(axes, probes, key)
            title = canvas.cell_title(study, results, result)
            axes.set(xlabel="Noise over feature length", ylabel=label, title=title)
    return figure


def _noise_lines(axes: Axes, probes: list[dict], key: str) -> None:
    """Draw one reading for each task and set of directions. `probes` has an entry per seed."""
    for task, colour in enumerate(sns.color_palette("crest", len(probes[0]["tasks"]))):
        for name, word, line in ("leading", "leading", "o-"), ("rest", "other", "o:"):
            if name in probes[0]["tasks"][task]:
                mean, error = canvas.mean_and_error([p["tasks"][task][name][key] for p in probes])
                label = f"task {task + 1}, {word} directions"
                axes.errorbar(
                    probes[0]["scales"], mean, error, fmt=line, c=colour, ms=3, label=label
                )


def spectrum(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw each task's eigenvalues, as the mean over seeds, down to the level of rounding."""
    figure, panels = canvas.panels_by_cell(study, results, spec)
    for axes, result in panels:
        seeds = [record["probes"]["perturbation"]["tasks"] for record in result.records]
        spectra = np.mean([[task["spectrum"] for task in tasks] for tasks in seeds], 0)
        for task, colour in enumerate(sns.color_palette("crest", len(spectra))):
            values = spectra[task][spectra[task] > 1e-9 * spectra[task][0]]
            ranks = range(1, len(values) + 1)
            axes.semilogy(ranks, values, ".-", color=colour, label=f"task {task + 1}")
        axes.set(xlabel="Rank", ylabel="Eigenvalue")
        axes.locator_params("x", integer=True)
    return figure
