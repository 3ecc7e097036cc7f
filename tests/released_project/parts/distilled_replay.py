"""Replay, distilled from the model of the task before."""

import torch
from pydantic import Field

from replaybench.declare import About, BaseOptions
from replaybench.extend import Method, cross_entropy

RATE = 0.05
ABOUT = About("Distilled replay", defaults={"lr": RATE}, needs_tasks=True)


class Options(BaseOptions):
    weight: float = Field(default=1.0, ge=0)


class DistilledReplay(Method):
    options: Options

    def setup(self):
        self.teacher = self.frozen_copy()
        self.looked_at = 0

    def begin_segment(self):
        self.teacher.load_state_dict(self.model.state_dict())

    def learn(self, batch):
        replay = self.buffer.draw(self.settings.replay_batch_size, before=self.segment.index)
        return self.update(self.loss, batch[self.rng.permutation(len(batch))], replay, self.seen)

    def loss(self, incoming, replay, seen):
        new, old = self.model.logits_apart(incoming, replay)
        with torch.no_grad():
            taught = self.teacher.head(self.teacher.features(replay.x))
        drift = self.options.weight * (old - taught).square().sum()
        return (
            cross_entropy(new, incoming.y, seen) + cross_entropy(old, replay.y, seen) + drift / 10
        )

    def end_segment(self):
        for chunk in self.chunks(self.buffer.contents()):
            self.looked_at += len(chunk.y)
            yield
