"""Figures of what went wrong. They need the runs' own files, which Git does not keep."""

import math

import numpy as np
from matplotlib.figure import Figure

from replaybench.plan import displays
from replaybench.report.figures.canvas import panels
from replaybench.report.stats.results import Result, StudyResults
from replaybench.report.wording import describe

MOST_NAMED, MOST_IMAGES, THUMBNAIL = 20, 400, 64


def _title(study: StudyResults, results: list[Result], result: Result) -> str:
    at = {key: result.cell.value(key) for key in study.varying(results, but=["method"])}
    return ", ".join(filter(None, (result.cell.label, describe(at))))


def shares(result: Result) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur; and [label, predicted], over all seeds, in percent of each row."""
    frames = [run.predictions for run in result.runs]
    label, predicted = (
        np.concatenate([each[key] for each in frames]) for key in ("label", "predicted")
    )
    labels, places = np.unique([label, predicted], return_inverse=True)
    counts = np.zeros([len(labels)] * 2)
    np.add.at(counts, tuple(places.reshape(2, -1)), 1)
    return labels, 100 * counts / counts.sum(1, keepdims=True).clip(1)


def confusion(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    figure, places = panels(len(results), spec, height=2.3)
    for axes, result in zip(places, results, strict=True):
        labels, matrix = shares(result)
        shown = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=100)
        axes.set(title=_title(study, results, result), xlabel="Predicted", ylabel="Label")
        axes.grid(visible=False)
        if len(matrix) <= MOST_NAMED:
            names = [result.runs[0].class_names[label][:14] for label in labels]
            axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2))
            axes.set_yticks(range(len(names)), names)
    figure.colorbar(shown, ax=places, label="Images of the label (%)", shrink=0.8)
    return figure


def sheet(images: np.ndarray) -> np.ndarray:
    """[n, side, side, 3] in rows, on white."""
    across, cell = math.ceil(math.sqrt(len(images))), images.shape[1] + 2
    tiles = np.full((math.ceil(len(images) / across) * across, cell, cell, 3), 255, np.uint8)
    tiles[: len(images), 1:-1, 1:-1] = images
    return tiles.reshape(-1, across, cell, cell, 3).swapaxes(1, 2).reshape(-1, across * cell, 3)


def buffer_images(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Those of each cell's first seed, by label; of a large buffer, an even sample."""
    figure, places = panels(len(results), spec, 2, height=3.3)
    for axes, result in zip(places, results, strict=True):
        run = result.runs[0]
        ids = run.buffer.sort_values(["label", "image"])["image"].to_numpy()
        if len(ids):
            images = run.store.images["train"]
            chosen = images[ids[:: math.ceil(len(ids) / MOST_IMAGES)] % len(images)]
            step = math.ceil(chosen.shape[1] / THUMBNAIL)
            axes.imshow(sheet(chosen[:, ::step, ::step]), interpolation="nearest")
        axes.set_title(f"{_title(study, results, result)}: {len(ids)} images")
        axes.set_axis_off()
    return figure
