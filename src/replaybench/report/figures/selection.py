"""Figures of what each selector kept, and of the time that it took."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from replaybench.config import metrics
from replaybench.plan import displays
from replaybench.report.figures.canvas import colour, legend_label, look, panels
from replaybench.report.figures.curves import facets
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.wording import describe


def kept_classes(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """A panel per cell, averaged over seeds."""
    keys = study.varying(results, but=["method"])
    figure, places = panels(len(results), spec, height=1.3, sharex=True, sharey=True)
    for axes, result in zip(places, results, strict=True):
        stream, kept = (
            np.mean([record[key] for record in result.records], 0)
            for key in ("stream_per_class", "kept_per_class")
        )
        ranks = np.arange(1, len(kept) + 1)
        axes.bar(ranks, kept[np.argsort(-stream, kind="stable")], color=colour(result), linewidth=0)
        cell = describe({key: result.cell.value(key) for key in keys})
        axes.set_title(", ".join(filter(None, (result.cell.label, cell))))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    places[-1].set_xlabel("Classes, most frequent first")
    figure.supylabel("Exemplars kept", fontsize="medium")
    return figure


def run_time(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """The encoder's time is left out: it is spent once for all runs."""
    groups, metric = facets(study, results), spec.metrics[0]
    figure, places = panels(len(groups), spec, sharex=True)
    for axes, (title, own) in zip(places, groups, strict=True):
        for result in own:
            if (x := result.estimate("run_seconds")) and (y := result.estimate(metric)):
                style = {"color": colour(result), "label": legend_label(result), "linewidth": 1}
                axes.errorbar(
                    x.mean, y.mean, y.se, x.se, look(result).marker, markersize=4, **style
                )
        axes.set(
            xlabel=metrics.find("run_seconds").words, ylabel=metrics.find(metric).words, title=title
        )
    places[0].set_xlim(left=0)
    return figure
