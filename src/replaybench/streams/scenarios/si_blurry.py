"""Si-Blurry (Moon et al., arXiv 2308.09303): tasks of random sizes, whose borders leak.

Each class has a home task. Some classes keep to it. Of the others' images, a share is dealt out
anew among the tasks. Unlike the authors' code, we draw again if a task would be empty. With
CIFAR-100's sizes and 5 tasks, that was so in none of 8,000 draws.
"""

import numpy as np
from pydantic import Field

from replaybench.declare import SEGMENTS, About, BaseOptions
from replaybench.extend import ReplaybenchError, Scenario

ABOUT = About("Si-Blurry", defaults={"class_order": "shuffled"}, provides=(SEGMENTS,))
MOST_DRAWS = 1000


class Options(BaseOptions):
    """Si-Blurry's disjoint class ratio and blurry sample ratio."""

    disjoint: int = Field(default=50, ge=0, le=100)
    """The per cent of classes that keep to their task."""
    blurred: int = Field(default=10, ge=0, le=100)
    """The per cent of the other classes' images that is dealt out anew."""


class SiBlurry(Scenario):
    """Tasks of random sizes that share some of their classes."""

    def arrange(self, classes: list[np.ndarray]) -> list[np.ndarray]:
        """Draw the tasks' samples, again and again until no task is empty."""
        for _ in range(MOST_DRAWS):
            if all(map(len, tasks := self.draw(classes))):
                return tasks
        raise ReplaybenchError(f"{len(classes)} classes leave some task empty. Use fewer 'tasks'.")

    def draw(self, classes: list[np.ndarray]) -> list[np.ndarray]:
        """Give each class a home task, then deal a share of the blurry classes' images anew.

        A task that is home to no class may still be dealt images.
        """
        kept = len(classes) * self.options.disjoint // 100 // self.tasks * self.tasks
        sizes = np.stack([self.shares(kept), self.shares(len(classes) - kept)], 1)
        ends, none = sizes.cumsum().tolist(), classes[0][:0]
        pairs = zip([0, *ends], ends, strict=False)
        groups = [np.sort(np.concatenate([none, *classes[start:end]])) for start, end in pairs]
        disjoint, blurry = groups[::2], groups[1::2]
        counts = self.shares(sum(map(len, blurry)) * self.options.blurred // 100)
        taken = [ids[:count] for ids, count in zip(blurry, counts, strict=True)]
        dealt = np.split(self.rng.permutation(np.concatenate(taken)), counts.cumsum()[:-1])
        return [
            self.rng.permutation(np.concatenate([own, home[count:], guests]))
            for own, home, count, guests in zip(disjoint, blurry, counts, dealt, strict=True)
        ]

    def shares(self, total: int) -> np.ndarray:
        """Split `total` among the tasks, by cuts at random places."""
        cuts = np.sort(self.rng.integers(total or 1, size=self.tasks - 1))
        return np.diff(cuts, prepend=0, append=total)
