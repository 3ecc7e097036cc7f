"""Make the stream for a dataset, scenario and seed. It never depends on the method."""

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
    order = _class_order(settings, int(train_labels.max()) + 1)
    ranks = np.argsort(order)
    classes = by_label(train_labels, order)
    if settings.split == "validation":
        split, truth, scored = "train", train_labels, [held_out(ids, held) for ids in classes]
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

    part = registry.find("scenario", settings.scenario)
    if REPEATS in part.about.provides:
        tasks, counts = np.arange(settings.tasks), {split: len(truth), "train": len(train_labels)}
        classes = [np.add.outer(tasks * counts["train"], ids).ravel() for ids in classes]
        scored_ids = np.add.outer(tasks * counts[split], scored_ids).ravel()
        times = {key: tasks.repeat(count) for key, count in counts.items()}
        train_labels, truth = np.tile(train_labels, len(tasks)), np.tile(truth, len(tasks))
    scored_labels = ranks[truth[scored_ids]]
    scenario: Scenario = part.load(Scenario)(
        settings, part.options_for(settings), times["train"] if times else None
    )
    if not isinstance(whole := scenario.arrange(classes), Arrangement):
        whole = _from_segments(whole, classes, part)
    ids, ends = _shorten(whole, settings)
    labels = ranks[train_labels[ids]]
    shown = _labelled(labels, ends, settings)
    hidden, hidden_ends = ids[~shown], np.cumsum(~shown)[ends - 1]
    ids, labels, ends = ids[shown], labels[shown], ends - hidden_ends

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
        unlabelled_ids=hidden,
        unlabelled_ends=hidden_ends,
    )


def pixel_sources(settings: Settings) -> np.ndarray | None:
    """[tasks, pixels], if the scenario shows every image anew in each task."""
    part = registry.find("scenario", settings.scenario)
    if REPEATS not in part.about.provides:
        return None
    scenario: Scenario = part.load(Scenario)(settings, part.options_for(settings), None)
    scenario.rng = generator(settings.seed, "pixels")
    return np.stack([scenario.pixel_sources(settings.image_size) for _ in range(settings.tasks)])


def _from_segments(
    segments: Sequence[np.ndarray], classes: list[np.ndarray], part: registry.Plugin
) -> Arrangement:
    """A class is scored with those that first come in the same segment."""
    ranks = {int(row): rank for rank, rows in enumerate(classes) for row in rows}
    try:
        labels = [[ranks[row] for row in np.asarray(each).tolist()] for each in segments]
    except (KeyError, TypeError):
        labels = []
    firsts = {rank: n for n, each in reversed(list(enumerate(labels))) for rank in set(each)}
    if not all(labels) or len(firsts) < len(classes):
        raise ReplaybenchError(
            f"{part.name}'s `arrange` must return a list of segments, each an array of the ids "
            "that it was given. None may be empty, and every class must come."
        )
    tasks = np.array([firsts[rank] for rank in range(len(classes))])
    apart = sum(len(set(each)) for each in labels) == len(classes) and (np.diff(tasks) >= 0).all()
    if BOUNDARIES in part.about.provides and not apart:
        raise ReplaybenchError(
            f"{part.name} says that it provides task boundaries, so each segment must have its own "
            "classes, in the order given."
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
    """A mask: in each segment, a random share of each class, and at least one of it."""
    if settings.label_rate == 1:
        return np.ones(len(labels), bool)
    rng, shown = generator(settings.seed, "labelled"), np.zeros(len(labels), bool)
    for start, end in zip([0, *ends[:-1]], ends, strict=True):
        for rows in by_label(labels[start:end], np.unique(labels[start:end])):
            count = max(1, int(len(rows) * settings.label_rate + 1e-9))
            shown[start + rng.choice(rows, count, replace=False)] = True
    return shown


def _unbalance(classes: list[np.ndarray], order: np.ndarray, ratio: float) -> list[np.ndarray]:
    """Sizes fall geometrically to `ratio`. Which class gets which is the same for every seed."""
    places = np.random.RandomState(0).permutation(len(order))[order] / (len(order) - 1)
    sizes = (
        int(len(ids) * ratio**place + 1e-9) for ids, place in zip(classes, places, strict=True)
    )
    return [ids[: max(1, size)] for ids, size in zip(classes, sizes, strict=True)]


def _mislabel(labels: np.ndarray, class_tasks: np.ndarray, settings: Settings) -> np.ndarray:
    """Redraw a share of each task's labels among its classes, the true one included."""
    rng, observed = generator(settings.seed, "label noise"), labels.copy()
    for task in np.unique(class_tasks):
        rows = np.flatnonzero(class_tasks[labels] == task)
        rows = rng.choice(rows, round(len(rows) * settings.label_noise), replace=False)
        observed[rows] = rng.choice(np.flatnonzero(class_tasks == task), len(rows))
    return observed


def _shorten(whole: Arrangement, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    first, *later = np.split(whole.ids, whole.ends[:-1])[: settings.stop_after_task]
    tasks = [first, *(ids[: max(1, round(len(ids) * settings.later_fraction))] for ids in later)]
    return np.concatenate(tasks), np.cumsum([len(ids) for ids in tasks])
