"""Class-incremental learning: tasks of whole classes, one after another, each shuffled once."""

import numpy as np

from replaybench.declare import BOUNDARIES, CLASS_TASKS, SEGMENTS, About
from replaybench.streams.stream import Arrangement, Scenario

ABOUT = About("disjoint tasks", provides=(BOUNDARIES, SEGMENTS, CLASS_TASKS))


class Disjoint(Scenario):
    """Tasks that share no class."""

    separate_classes = True

    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        """Split the classes into tasks, evenly or as the settings say, and shuffle each task."""
        ranks = np.arange(len(classes))
        groups = np.array_split(ranks, self.tasks)  # spare classes go first
        if first := self.settings.first_classes:
            groups = [ranks[:first], *np.array_split(ranks[first:], self.tasks - 1)]
        if stated := self.settings.task_classes:
            groups = np.split(ranks, np.cumsum([len(task) for task in stated[:-1]], dtype=int))
        tasks = [self.rng.permutation(np.concatenate([classes[c] for c in g])) for g in groups]
        return Arrangement(
            ids=np.concatenate(tasks),
            ends=np.cumsum([len(task) for task in tasks]),
            class_tasks=np.repeat(np.arange(self.tasks), [len(group) for group in groups]),
        )
