"""Tasks of equally many images, in order of time. Classes recur, as in CLOC and CGLM.

With as many tasks as there are distinct times, such as the numbers of domains, each is a task.
A held-out image belongs to the task whose span of time holds it.
"""

import numpy as np

from replaybench.declare import SEGMENTS, About
from replaybench.errors import ReplaybenchError
from replaybench.streams.stream import Arrangement, Scenario

ABOUT = About("tasks in order of time", provides=(SEGMENTS,), needs_times=True)


class Timed(Scenario):
    """Tasks that are consecutive spans of time."""

    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        """Sort the samples by time, cut them into tasks, and shuffle each task."""
        assert self.times is not None
        ids = np.concatenate(classes)
        if len(ids) < self.tasks:
            raise ReplaybenchError(
                f"{len(ids)} images cannot fill {self.tasks} 'tasks'. Use fewer."
            )
        order = np.lexsort((self.rng.random(len(ids)), self.times[ids]))
        tasks = [self.rng.permutation(rows) for rows in self._cut(order, self.times[ids[order]])]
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

    def _cut(self, order: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
        """Cut sorted samples into tasks: one for each time if that fits, else of equal sizes."""
        starts = np.unique(times, return_index=True)[1]
        if len(starts) == self.tasks:
            return np.split(order, starts[1:])
        cure = f"With 'tasks: {len(starts)}', each time is a task"
        if len(starts) < self.tasks:
            raise ReplaybenchError(f"{len(starts)} times cannot fill {self.tasks} 'tasks'. {cure}.")
        tasks = np.array_split(order, self.tasks)
        firsts = np.cumsum([len(rows) for rows in tasks[:-1]], dtype=int)
        carried = np.searchsorted(times, times[firsts - 1], "right") - firsts
        if carried.max(initial=0) > len(tasks[0]) / 10:
            raise ReplaybenchError(
                f"many images of one time would fall into two tasks, and be scored in one. {cure}."
            )
        return tasks
