"""Fine-tuning: cross-entropy on the incoming batch, with nothing against forgetting."""

from torch import Tensor

from replaybench.core.batches import Batch
from replaybench.core.method import Method
from replaybench.declare import NO_BUFFER, About

ABOUT = About("Fine-tuning", defaults={"lr": 0.1}, fixed=NO_BUFFER, passes=3, colour="#b8b03a")


class Finetune(Method):
    """Plain training on the stream, with no buffer."""

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step of cross-entropy on the incoming batch."""
        return self.update(self.plain_loss, batch)
