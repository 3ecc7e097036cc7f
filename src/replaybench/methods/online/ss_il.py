"""SS-IL: separated softmax (Ahn et al., arXiv 2003.13947), as run by Caccia et al. (2022).

Incoming samples compete within the current task, and replayed ones within the earlier tasks.
Distillation is off by default: it lost in every cell of the ER-ACE authors' search, although
their published cost includes its teacher.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.declare import About, BaseOptions

ABOUT = About(
    "SS-IL", defaults={"lr": 0.01}, needs_tasks=True, passes=6, within_task=True, colour="#7b3294"
)


class Options(BaseOptions):
    """SS-IL's options."""

    distill: bool = False
    """Add task-wise distillation on the replayed samples."""
    balanced: bool = False
    """Replay a batch per earlier task, weighing every sample alike."""


def task_distillation(logits: Tensor, teacher: Tensor, tasks: list[list[int]]) -> Tensor:
    """Return the sum over tasks of KL(teacher || model), at temperature 2.

    Logits are [n, K]. Each task is a range of their columns, [start, end].
    """
    total = logits.new_zeros(())
    for start, end in tasks:
        ours, theirs = ((z[:, start:end] / 2).log_softmax(1) for z in (logits, teacher))
        total = total + functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
    return total


class SSIL(Method):
    """Replay with separate softmaxes for the current task and the earlier ones."""

    options: Options

    def setup(self) -> None:
        """Start the list of the tasks' class ranges, and make the teacher if it is needed."""
        self.tasks: list[list[int]] = []
        self.teacher = self.frozen_copy() if self.options.distill else None

    def begin_segment(self) -> None:
        """Record the task's range of classes, and copy the model into the teacher."""
        classes = np.flatnonzero(self.segment.classes).tolist()
        self.tasks.append([classes[0], classes[-1] + 1])
        if self.teacher:
            self.teacher.load_state_dict(self.model.state_dict())

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw a replay batch from earlier tasks, and take one step."""
        task, balanced = self.segment.index, self.options.balanced
        size = self.settings.replay_batch_size * (task if balanced else 1)
        replay = self.buffer.draw(size, before=task)
        weight = len(replay) / self.settings.batch_size if balanced else 1.0
        current = self.segment.classes
        return self.update(self.loss, batch, replay, current, self.seen & ~current, weight)

    def loss(
        self, incoming: Examples, replay: Examples, current: Tensor, earlier: Tensor, weight: float
    ) -> Tensor:
        """Return CE(incoming, over `current`) + weight * (CE(replay, over `earlier`) + KD)."""
        new, old = self.model.logits_apart(incoming, replay)
        replay_loss = cross_entropy(old, replay.y, earlier)
        if self.teacher and len(old):
            with torch.no_grad():
                taught = self.teacher(replay.x)
            replay_loss = replay_loss + task_distillation(old, taught, self.tasks[:-1])
        return cross_entropy(new, incoming.y, current) + weight * replay_loss

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the cost in forward passes, including the teacher's."""
        replayed = samples * self.settings.replay_batch_size / self.settings.batch_size
        if self.options.balanced:
            replayed *= (len(self.tasks) - 1) / 2
        return 3 * samples + (4 if self.options.distill else 3) * replayed
