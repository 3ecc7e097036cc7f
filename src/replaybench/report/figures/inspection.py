"""Figures of a run's predictions and buffer. They need the run's own files, which Git lacks."""

import math

import numpy as np
from matplotlib.figure import Figure

from replaybench.plan import displays
from replaybench.report.figures import canvas
from replaybench.report.stats.results import Result, StudyResults

MOST_NAMED_CLASSES = 20
MOST_IMAGES = 400
THUMBNAIL_PIXELS = 64


def shares(result: Result) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that occur, and the confusion matrix of all of a cell's seeds.

    The matrix is [label, predicted], in percent of each row.
    """
    frames = [run.predictions for run in result.runs]
    pairs = np.concatenate([frame[["label", "predicted"]] for frame in frames]).T
    labels, places = np.unique(pairs, return_inverse=True)
    counts = np.zeros([len(labels)] * 2)
    np.add.at(counts, tuple(places.reshape(2, -1)), 1)
    return labels, 100 * counts / counts.sum(1, keepdims=True).clip(1)


def confusion(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw each cell's confusion matrix, with the classes' names if they are few."""
    figure, panels = canvas.panels_by_cell(study, results, spec, height=2.3)
    for axes, result in panels:
        labels, matrix = shares(result)
        shown = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=100)
        axes.set(xlabel="Predicted", ylabel="Label")
        axes.grid(visible=False)
        if len(matrix) <= MOST_NAMED_CLASSES:
            known = result.runs[0].class_names
            names = [known[label][:14] for label in labels]
            axes.set_xticks(
                range(len(names)), names, rotation=90 if max(map(len, names)) > 2 else 0
            )
            axes.set_yticks(range(len(names)), names)
    figure.colorbar(
        shown, ax=[axes for axes, _ in panels], label="Images of the label (%)", shrink=0.8
    )
    return figure


def sheet(images: np.ndarray) -> np.ndarray:
    """Tile images of shape [n, side, side, 3] into one square picture, on white."""
    across, cell = math.ceil(math.sqrt(len(images))), images.shape[1] + 2
    tiles = np.full((math.ceil(len(images) / across) * across, cell, cell, 3), 255, np.uint8)
    tiles[: len(images), 1:-1, 1:-1] = images
    return tiles.reshape(-1, across, cell, cell, 3).swapaxes(1, 2).reshape(-1, across * cell, 3)


def buffer_images(study: StudyResults, results: list[Result], spec: displays.Figure) -> Figure:
    """Draw the final buffer of each cell's first seed by label, or an even sample of it."""
    figure, panels = canvas.panels_by_cell(study, results, spec, across=2, height=3.3)
    for axes, result in panels:
        run = result.runs[0]
        ids = run.buffer.sort_values(["label", "image"])["image"].to_numpy()
        if len(ids):
            images = run.store.images["train"]
            chosen = images[ids[:: math.ceil(len(ids) / MOST_IMAGES)] % len(images)]
            step = math.ceil(chosen.shape[1] / THUMBNAIL_PIXELS)
            axes.imshow(sheet(chosen[:, ::step, ::step]), interpolation="nearest")
        axes.set_title(f"{axes.get_title()}: {len(ids)} images")
        axes.set_axis_off()
    return figure
