"""Tasks of equally many images, in order of time. Classes recur, as in CLOC and CGLM.

A held-out image belongs to the task whose span of time holds it.
"""

import numpy as np

from replaybench.errors import ReplaybenchError
from replaybench.plan.declare import About
from replaybench.streams.stream import Arrangement, Scenario

ABOUT = About("tasks in order of time")


class Timed(Scenario):
    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        assert self.times is not None
        ids = np.concatenate(classes)
        if len(ids) < self.tasks:
            raise ReplaybenchError(
                f"{len(ids)} images cannot fill {self.tasks} 'tasks'. Use fewer."
            )
        order = np.lexsort((self.rng.random(len(ids)), self.times[ids]))
        tasks = [self.rng.permutation(rows) for rows in np.array_split(order, self.tasks)]
        ranks = np.repeat(np.arange(len(classes)), [len(own) for own in classes])
        first_met = np.zeros(len(classes), np.int64)
        for task in reversed(range(self.tasks)):
            first_met[ranks[tasks[task]]] = task
        return Arrangement(
            ids=ids[np.concatenate(tasks)],
            ends=np.cumsum([len(rows) for rows in tasks]),
            class_tasks=first_met,
            last_times=np.array([self.times[ids[rows]].max() for rows in tasks[:-1]]),
        )
