"""Task-incremental replay: the learner of OCS and BCSR, and of CARES's first protocol.

It follows the BCSR authors' code. Each pass over a task's fixed batches trains on a few samples of
each, under the task's mask, beside one batch of an earlier task's exemplars. As in that code, the
replay loss, already a mean, is divided by its batch's size again.
"""

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.declare import About, BaseOptions, Settings


def work(settings: Settings, samples: float) -> float:
    """Estimate the run's cost in forward passes."""
    return 6 * samples * min(1, settings.options["task_replay.samples"] / settings.batch_size)


ABOUT = About(
    "Task replay",
    defaults={
        "backbone": "slim_resnet",
        "normalize": "unit",
        "batch_size": 50,
        "epochs": 5,
        "reshuffle": False,
        "lr": 0.15,
        "momentum": 0.8,
        "buffer": 100,
        "selector": "uniform",
        "selection": "per_task",
        "anytime": "none",
    },
    fixed={"predict_over": "task", "replay_pool": False, "warm_first_task": False},
    needs_tasks=True,
    provides=("weighted replay", "filtering"),
    work=work,
    within_task=True,
)


class Options(BaseOptions):
    """The learner's hyperparameters."""

    samples: PositiveInt = 10
    """The number of each batch's samples that are trained on."""
    decay: float = Field(default=0.875, gt=0, le=1)
    """The factor by which the learning rate falls with each task."""
    weight: float = Field(default=0.1, ge=0)
    """The weight of the replay loss."""


class TaskReplay(Method):
    """Replay in which each sample's softmax is over the classes of its own task."""

    options: Options

    def setup(self) -> None:
        """Start the table of each class's task, and an empty queue of replay batches."""
        self.class_tasks = np.full(len(self.seen), -1)
        self.exemplars = self.buffer.contents()
        self.queue: list[list[int]] = []

    def begin_segment(self) -> None:
        """Record the task's classes, clear the momentum, and lower the learning rate."""
        self.class_tasks[self.segment.classes] = self.segment.index
        self.optimizer.state.clear()
        self.scale_rates(self.options.decay**self.segment.index)

    def competing(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask [n, K] of the classes in each label's task."""
        return self.class_tasks[labels, None] == self.class_tasks

    def step(self, batch: Batch) -> None:
        """Train on part of the batch with a replay batch. In the last pass, offer samples too."""
        self.seen[batch.labels] = True
        if self.position.number == 0:
            self.shuffle_exemplars()
        trained = self.thin(batch)
        rows = self.queue[self.position.number % len(self.queue)] if self.queue else []
        replay = self.exemplars[np.array(rows, np.int64)]
        masks = self.competing(trained.labels), self.competing(replay.labels)
        self.update(self.loss, trained, replay, *masks, self.replay_weights(replay))
        if self.position.last_pass:
            with self.buffer.selecting() as selector:
                offered = selector.shortlist(batch, trained)
            self.buffer.offer(offered, self.segment.index)

    def shuffle_exemplars(self) -> None:
        """Cut each earlier task's exemplars into batches, and shuffle the batches."""
        self.exemplars, size = (
            self.buffer.contents(before=self.segment.index),
            self.settings.replay_batch_size,
        )
        tasks, batches = self.class_tasks[self.exemplars.labels], []
        for task in np.unique(tasks) if size else ():
            rows = self.rng.permutation(np.flatnonzero(tasks == task)).tolist()
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        self.queue = [batches[index] for index in self.rng.permutation(len(batches))]

    def thin(self, batch: Batch) -> Batch:
        """Return the `samples` images to train on: the selector's choice, or a random one."""
        count = self.options.samples
        if len(batch) <= count:
            return batch
        at_random = batch[self.rng.permutation(len(batch))[:count]]
        with self.buffer.selecting() as selector:
            return selector.filter(batch, count, self.position, self.buffer) or at_random

    def loss(
        self,
        incoming: Examples,
        replay: Examples,
        current: Tensor,
        earlier: Tensor,
        weights: Tensor | None,
    ) -> Tensor:
        """Return CE(incoming) + weight * CE(replay) / its size, under task masks [n, K]."""
        new, old = self.model.logits_apart(incoming, replay)
        replay_loss = cross_entropy(old, replay.y, earlier, weights) / max(1, len(old))
        return cross_entropy(new, incoming.y, current) + self.options.weight * replay_loss

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the cost in forward passes: three for each image that is trained on."""
        size = self.settings.batch_size
        return (
            3 * samples / size * (min(size, self.options.samples) + self.settings.replay_batch_size)
        )
