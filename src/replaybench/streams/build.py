"""Build the stream for a dataset, scenario and seed. It never depends on the method."""

from collections.abc import Mapping, Sequence

import numpy as np

from replaybench.data.cache import by_label, held_out
from replaybench.errors import ReplaybenchError
from replaybench.plugins import registry
from replaybench.settings import Settings
from replaybench.settings.stream import BOUNDARIES, REPEATS
from replaybench.streams.stream import Arrangement, Scenario, Stream
from replaybench.util.randomness import generator


def build_stream(
    settings: Settings,
    train_labels: np.ndarray,
    test_labels: np.ndarray,
    times: Mapping[str, np.ndarray] | None = None,
    held: np.ndarray | None = None,
) -> Stream:
    """Choose a run's training and scored samples, and let its scenario order them.

    Args:
        settings: The run's settings.
        train_labels: The dataset's label of each training image.
        test_labels: The dataset's label of each test image.
        times: Each image's time or domain, under "train" and "test", if the dataset has them.
        held: Which training images are held out for validation, if the dataset fixes that.
    """
    order = _class_order(settings, int(train_labels.max()) + 1)
    ranks = np.argsort(order)

    # Choose each class's samples. `split` and `truth` belong to the images that are scored.
    classes = by_label(train_labels, order)
    if settings.split == "validation":
        split, truth = "train", train_labels
        scored = [held_out(ids, held) for ids in classes]
        classes = [np.setdiff1d(ids, out) for ids, out in zip(classes, scored, strict=True)]
        if not all(map(len, (*classes, *scored))):
            raise ReplaybenchError(
                "'split: validation' needs two training images in every class, which are not alike "
                "or of one group."
            )
    else:
        split, truth = "test", test_labels
        scored = [ids[: settings.test_per_class] for ids in by_label(test_labels, order)]
    scored_ids = np.concatenate(scored[: settings.classes])
    classes = [ids[: settings.train_per_class] for ids in classes]
    classes = _unbalance(classes, order, settings.imbalance)[: settings.classes]

    plugin = registry.find("scenario", settings.scenario)
    if REPEATS in plugin.about.provides:  # in task t, image i has the id t * count + i
        tasks = np.arange(settings.tasks)
        counts = {split: len(truth), "train": len(train_labels)}
        classes = [np.add.outer(tasks * counts["train"], ids).ravel() for ids in classes]
        scored_ids = np.add.outer(tasks * counts[split], scored_ids).ravel()
        times = {key: tasks.repeat(count) for key, count in counts.items()}
        train_labels, truth = np.tile(train_labels, len(tasks)), np.tile(truth, len(tasks))
    scored_labels = ranks[truth[scored_ids]]

    # Order them, cut the stream short if asked to, and set apart those without labels.
    scenario = _scenario(plugin, settings, times["train"] if times else None)
    whole = scenario.arrange(classes)
    if not isinstance(whole, Arrangement):
        whole = _from_segments(whole, classes, plugin)
    ids, ends = _shorten(whole, settings)
    labels = ranks[train_labels[ids]]
    labelled = _labelled(labels, ends, settings)
    unlabelled_ids = ids[~labelled]
    unlabelled_ends = np.cumsum(~labelled)[ends - 1]
    ids, labels = ids[labelled], labels[labelled]
    ends = ends - unlabelled_ends

    # A scored image belongs to the task of its class or, if tasks are spans of time, of its time.
    if whole.last_times is None:
        starts = np.full(whole.class_tasks.max() + 1, len(ids))
        np.minimum.at(starts, whole.class_tasks[labels], np.arange(len(ids)))
        scored_tasks = whole.class_tasks[scored_labels]
    else:
        assert times
        starts = np.append(0, ends).take(range(settings.tasks), mode="clip")
        scored_tasks = np.searchsorted(whole.last_times, times[split][scored_ids])
        if len(np.unique(scored_tasks)) < settings.tasks:
            raise ReplaybenchError(
                "some task's span of time holds no held-out image. Use fewer 'tasks'."
            )
    groups = whole.class_tasks if scenario.separate_classes else np.zeros_like(whole.class_tasks)
    labels = _mislabel(labels, groups, settings)
    return Stream(
        ids=ids,
        labels=labels,
        segment_ends=ends,
        task_ends=ends,
        class_order=order[: settings.classes],
        class_tasks=whole.class_tasks,
        task_starts=starts,
        scored_ids=scored_ids,
        scored_labels=scored_labels,
        scored_tasks=scored_tasks,
        unlabelled_ids=unlabelled_ids,
        unlabelled_ends=unlabelled_ends,
    )


def pixel_sources(settings: Settings) -> np.ndarray | None:
    """Return each task's rearrangement of pixels, [tasks, pixels], if tasks repeat the images."""
    plugin = registry.find("scenario", settings.scenario)
    if REPEATS not in plugin.about.provides:
        return None
    scenario = _scenario(plugin, settings, None)
    scenario.rng = generator(settings.seed, "pixels")
    return np.stack([scenario.pixel_sources(settings.image_size) for _ in range(settings.tasks)])


def _scenario(plugin: registry.Plugin, settings: Settings, times: np.ndarray | None) -> Scenario:
    return plugin.load(Scenario)(settings, plugin.options_for(settings), times)


def _from_segments(
    segments: Sequence[np.ndarray], classes: list[np.ndarray], plugin: registry.Plugin
) -> Arrangement:
    """Check a scenario's list of segments. Classes that first appear together form a task."""
    ranks = {int(row): rank for rank, rows in enumerate(classes) for row in rows}
    try:
        labels = [[ranks[row] for row in np.asarray(each).tolist()] for each in segments]
    except (KeyError, TypeError):
        labels = []
    first_segment: dict[int, int] = {}
    for number, segment_labels in enumerate(labels):
        for rank in set(segment_labels):
            first_segment.setdefault(rank, number)
    if not all(labels) or len(first_segment) < len(classes):
        raise ReplaybenchError(
            f"{plugin.name}'s `arrange` must return a list of segments, each an array of the ids "
            "that it was given. None may be empty, and every class must come."
        )
    tasks = np.array([first_segment[rank] for rank in range(len(classes))])
    disjoint = sum(len(set(each)) for each in labels) == len(classes)
    in_order = (np.diff(tasks) >= 0).all()
    if BOUNDARIES in plugin.about.provides and not (disjoint and in_order):
        raise ReplaybenchError(
            f"{plugin.name} says that it provides task boundaries, so each segment must have its "
            "own classes, in the order given."
        )
    ends = np.cumsum([len(each) for each in labels])
    return Arrangement(np.concatenate(segments), ends, np.unique(tasks, return_inverse=True)[1])


def _class_order(settings: Settings, classes: int) -> np.ndarray:
    order = settings.class_order
    if order == "shuffled":
        return generator(settings.seed, "class order").permutation(classes)
    if isinstance(order, int):
        return np.random.RandomState(order % 2**32).permutation(classes)
    return np.arange(classes) if order == "sorted" else np.array(order)


def _labelled(labels: np.ndarray, ends: np.ndarray, settings: Settings) -> np.ndarray:
    """Mark the samples that keep their label: in each segment, `label_rate` of each class."""
    if settings.label_rate == 1:
        return np.ones(len(labels), bool)
    rng = generator(settings.seed, "labelled")
    labelled = np.zeros(len(labels), bool)
    for start, end in zip([0, *ends[:-1]], ends, strict=True):
        for rows in by_label(labels[start:end], np.unique(labels[start:end])):
            count = max(1, int(len(rows) * settings.label_rate + 1e-9))
            labelled[start + rng.choice(rows, count, replace=False)] = True
    return labelled


def _unbalance(classes: list[np.ndarray], order: np.ndarray, ratio: float) -> list[np.ndarray]:
    """Cut the classes to sizes that fall geometrically to `ratio`, alike for every seed."""
    places = np.random.RandomState(0).permutation(len(order))[order] / (len(order) - 1)
    sizes = (
        int(len(ids) * ratio**place + 1e-9) for ids, place in zip(classes, places, strict=True)
    )
    return [ids[: max(1, size)] for ids, size in zip(classes, sizes, strict=True)]


def _mislabel(labels: np.ndarray, class_tasks: np.ndarray, settings: Settings) -> np.ndarray:
    """Redraw a share of each task's labels among its classes, the true one included."""
    rng = generator(settings.seed, "label noise")
    observed = labels.copy()
    for task in np.unique(class_tasks):
        rows = np.flatnonzero(class_tasks[labels] == task)
        rows = rng.choice(rows, round(len(rows) * settings.label_noise), replace=False)
        observed[rows] = rng.choice(np.flatnonzero(class_tasks == task), len(rows))
    return observed


def _shorten(whole: Arrangement, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Apply `stop_after_task` and `later_fraction`, and return the ids and the segments' ends."""
    first, *later = np.split(whole.ids, whole.ends[:-1])[: settings.stop_after_task]
    tasks = [first, *(ids[: max(1, round(len(ids) * settings.later_fraction))] for ids in later)]
    return np.concatenate(tasks), np.cumsum([len(ids) for ids in tasks])
