"""Experience replay (Chaudhry et al., arXiv 1902.10486), as run by Caccia et al. (2022).

Replay starts at the second step and includes the current classes. Losses are batch means, as in
the ER-ACE authors' code; their paper writes sums.
"""

from typing import Annotated

from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.declare import About, BaseOptions, OnlyIf, Settings
from replaybench.settings.stream import lacking_boundaries


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if balanced replay is asked for without task boundaries."""
    if settings.options["er.balanced"] and settings.scenario != "disjoint":
        return lacking_boundaries(settings)
    return None


ABOUT = About("ER", defaults={"lr": 0.1}, passes=6, colour="#0072b2", refuse=refuse)


class Options(BaseOptions):
    """Variants of experience replay."""

    balanced: bool = False
    """Replay a batch per earlier task, from those tasks only, weighing every sample alike."""
    joined: Annotated[bool, OnlyIf(balanced=False)] = False
    """Forward incoming and replayed samples as one batch, as GSS does."""


class ER(Method):
    """Cross-entropy on the incoming batch and on a random batch from the buffer."""

    options: Options

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw a replay batch, and take one step on it and the incoming batch."""
        size, task = self.settings.replay_batch_size, self.segment.index
        if self.options.balanced:
            replay = self.buffer.draw(size * task, before=task)
            return self.update(self.loss, batch, replay, len(replay) / self.settings.batch_size)
        if self.options.joined:
            return self.update(self.plain_loss, batch + self.buffer.draw(size))
        return self.update(self.loss, batch, self.buffer.draw(size))

    def loss(self, incoming: Examples, replay: Examples, weight: float = 1.0) -> Tensor:
        """Return CE(incoming) + `weight` * CE(replay), with separate BatchNorm statistics."""
        new, old = self.model.logits_apart(incoming, replay)
        return cross_entropy(new, incoming.y) + weight * cross_entropy(old, replay.y)
