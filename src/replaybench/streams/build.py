"""Make the stream for a dataset, scenario and seed. It never depends on the method."""

import numpy as np

from replaybench.errors import ReplaybenchError
from replaybench.plan import parts
from replaybench.plan.settings import Settings
from replaybench.randomness import generator
from replaybench.streams.stream import Arrangement, Scenario, Stream

VALIDATION_SHARE = 10  # the last tenth of each class


def build_stream(settings: Settings, train_labels: np.ndarray, test_labels: np.ndarray) -> Stream:
    order = _class_order(settings, int(train_labels.max()) + 1)
    ranks = np.argsort(order)
    classes = [np.flatnonzero(train_labels == label) for label in order]
    if settings.split == "validation":
        if min(map(len, classes)) < 2:
            raise ReplaybenchError("'split: validation' needs two training images in every class.")
        held = [max(1, len(ids) // VALIDATION_SHARE) for ids in classes]
        scored = np.concatenate([ids[-n:] for ids, n in zip(classes, held, strict=True)])
        classes = [ids[:-n] for ids, n in zip(classes, held, strict=True)]
        scored_labels = ranks[train_labels[scored]]
    else:
        scored = np.argsort(ranks[test_labels], kind="stable")
        scored_labels = ranks[test_labels[scored]]

    part = parts.find("scenario", settings.scenario)
    options = settings.of(part.name, part.options)
    scenario = part.load(Scenario)(settings.tasks, options, generator(settings.seed, "order"))
    classes = [ids[: settings.train_per_class] for ids in classes]
    whole = scenario.arrange(_unbalance(classes, order, settings.imbalance))
    ids, ends = _shorten(whole, settings)

    labels = ranks[train_labels[ids]]
    starts = np.full(whole.class_tasks.max() + 1, len(ids))
    np.minimum.at(starts, whole.class_tasks[labels], np.arange(len(ids)))
    labels = _mislabel(labels, whole.class_tasks * (settings.scenario != "blurry"), settings)
    return Stream(ids, labels, ends, ends, order, whole.class_tasks, starts, scored, scored_labels)


def _class_order(settings: Settings, classes: int) -> np.ndarray:
    if settings.class_order == "shuffled":
        return generator(settings.seed, "class order").permutation(classes)
    return (
        np.arange(classes) if settings.class_order == "sorted" else np.array(settings.class_order)
    )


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
