"""The function that draws each kind of figure."""

from collections.abc import Callable

from matplotlib.figure import Figure

from replaybench.plan import studies
from replaybench.report.figures import analyses, curves, selection, summaries
from replaybench.report.stats.results import Result, StudyResults

DRAWERS: dict[str, Callable[[StudyResults, list[Result], studies.Figure], Figure]] = {
    "anytime": curves.anytime,
    "incremental": curves.incremental,
    "task_switch": curves.task_switch,
    "current_task": curves.current_task,
    "compute": curves.compute,
    "sweep": summaries.sweep,
    "bars": summaries.bars,
    "frontier": summaries.frontier,
    "drift": analyses.drift,
    "gradient_norm": analyses.gradient_norm,
    "features": analyses.features,
    "buffer_overlap": analyses.buffer_overlap,
    "perturbation": analyses.perturbation,
    "spectrum": analyses.spectrum,
    "kept_classes": selection.kept_classes,
    "run_time": selection.run_time,
}
