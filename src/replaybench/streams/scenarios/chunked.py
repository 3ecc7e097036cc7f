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
    """The number of samples in a chunk."""

    size: PositiveInt = 6250


class Chunked(Disjoint):
    """Class-incremental tasks, whose segments are chunks of a fixed size."""

    options: Options

    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        """Order the samples as `Disjoint` does, and end a segment after every `size`."""
        tasks, size = super().arrange(classes), self.options.size
        return replace(tasks, ends=np.append(np.arange(size, len(tasks.ids), size), len(tasks.ids)))
