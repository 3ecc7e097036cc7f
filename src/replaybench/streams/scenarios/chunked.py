"""Disjoint tasks cut into equal chunks. Memory is updated at the ends of chunks, not of tasks."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from replaybench.declare import CLASS_TASKS, SEGMENTS, About, BaseOptions
from replaybench.streams.scenarios.disjoint import Disjoint
from replaybench.streams.stream import Arrangement

ABOUT = About(
    "chunks across tasks",
    fixed={"later_fraction": 1.0, "stop_after_task": None},
    provides=(SEGMENTS, CLASS_TASKS),
)


class Options(BaseOptions):
    size: PositiveInt = 6250


class Chunked(Disjoint):
    options: Options

    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        tasks, size = super().arrange(classes), self.options.size
        return replace(tasks, ends=np.append(np.arange(size, len(tasks.ids), size), len(tasks.ids)))
