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
    whole = scenario.arrange([ids[: settings.train_per_class] for ids in classes])
    ids, ends = _shorten(whole, settings)

    labels = ranks[train_labels[ids]]
    starts = np.full(whole.class_tasks.max() + 1, len(ids))
    np.minimum.at(starts, whole.class_tasks[labels], np.arange(len(ids)))
    return Stream(ids, labels, ends, ends, order, whole.class_tasks, starts, scored, scored_labels)


def _class_order(settings: Settings, classes: int) -> np.ndarray:
    if settings.class_order == "shuffled":
        return generator(settings.seed, "class order").permutation(classes)
    return (
        np.arange(classes) if settings.class_order == "sorted" else np.array(settings.class_order)
    )


def _shorten(whole: Arrangement, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    first, *later = np.split(whole.ids, whole.ends[:-1])[: settings.stop_after_task]
    tasks = [first, *(ids[: max(1, round(len(ids) * settings.later_fraction))] for ids in later)]
    return np.concatenate(tasks), np.cumsum([len(ids) for ids in tasks])
