"""Keep the first capacity // classes samples of each class, as GDumb does."""

from typing import Any

import numpy as np

from replaybench.memory.buffer import Selector
from replaybench.plan.declare import About

ABOUT = About("first of each class")


class FirstPerClass(Selector):
    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        self.held = np.zeros(self.classes, np.int64)

    def place(self, labels: np.ndarray) -> np.ndarray:
        slots = np.full(len(labels), -1)
        for row, label in enumerate(labels):
            if self.held[label] < self.capacity // self.classes:
                slots[row] = self.held.sum()
                self.held[label] += 1
        return slots
