"""Tasks of whole classes, one after another, each shuffled once."""

import numpy as np

from replaybench.plan.declare import About
from replaybench.streams.stream import Arrangement, Scenario

ABOUT = About("disjoint tasks")


class Disjoint(Scenario):
    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        groups = np.array_split(np.arange(len(classes)), self.tasks)  # spare classes go first
        tasks = [self.rng.permutation(np.concatenate([classes[c] for c in g])) for g in groups]
        return Arrangement(
            ids=np.concatenate(tasks),
            ends=np.cumsum([len(task) for task in tasks]),
            class_tasks=np.repeat(np.arange(self.tasks), [len(group) for group in groups]),
        )
