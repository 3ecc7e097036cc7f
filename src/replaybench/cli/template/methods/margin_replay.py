"""Replay with a margin: a replayed sample must beat the other classes by `margin`."""

from pydantic import Field
from torch import Tensor

from replaybench.declare import About, BaseOptions
from replaybench.extend import Batch, Examples, Method, cross_entropy

ABOUT = About("Margin replay", defaults={"lr": 0.05})


class Options(BaseOptions):
    margin: float = Field(default=1.0, ge=0)  # set as margin_replay.margin


class MarginReplay(Method):
    options: Options

    def learn(self, batch: Batch) -> Tensor | None:
        replay = self.buffer.draw(self.settings.replay_batch_size)
        return self.update(self.loss, batch, replay, self.seen)

    def loss(self, incoming: Examples, replay: Examples, seen: Tensor) -> Tensor:
        new, old = self.model.logits_apart(incoming, replay)
        handicap = old.new_zeros(old.shape).scatter(1, replay.y[:, None], self.options.margin)
        return cross_entropy(new, incoming.y, seen) + cross_entropy(old - handicap, replay.y, seen)
