"""Figures of what each selector kept, and of the time that it took."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from replaybench.config import metrics
from replaybench.plan import displays
from replaybench.report.figures import canvas, styles
from replaybench.report.stats.record_metrics import Record
from replaybench.report.stats.results import Result, StudyResults


def kept_classes(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw how many exemplars of each class the final buffer holds, as the mean over seeds."""
    figure, panels = canvas.panels_by_cell(
        study, results, spec, height=1.3, sharex=True, sharey=True
    )
    for axes, result in panels:
        kept = np.mean([_kept_by_frequency(record) for record in result.records], 0)
        axes.bar(range(1, len(kept) + 1), kept, color=styles.style_of(result).colour, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set_xlabel("Classes, most frequent first")
    figure.supylabel("Exemplars kept", fontsize="medium")
    return figure


def _kept_by_frequency(record: Record) -> np.ndarray:
    """Order one run's counts by its own stream, since each seed may make other classes rare."""
    order = np.argsort(-np.array(record["stream_per_class"]), kind="stable")
    return np.array(record["kept_per_class"])[order]


def run_time(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw a metric against each method's time, less the encoder's, which all runs share."""
    metric = spec.metrics[0]
    figure, panels = canvas.panels_by_condition(study, results, spec, sharex=True)
    for axes, cells in panels:
        for result in cells:
            x, y = result.estimate("run_seconds"), result.estimate(metric)
            if x and y:
                axes.errorbar(x.mean, y.mean, y.se, x.se, **styles.point_style(result))
        axes.set(xlabel=metrics.find("run_seconds").words, ylabel=metrics.find(metric).words)
    axes.set_xlim(left=0)
    return figure
