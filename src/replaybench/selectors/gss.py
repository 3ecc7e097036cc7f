"""GSS, greedy (Aljundi et al., arXiv 1903.08671): keep samples whose gradients point apart.

It follows Mammoth's version, except that images are normalised before they are scored.
"""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.model_view import Chunk
from replaybench.core.selector import Selector
from replaybench.declare import About, BaseOptions
from replaybench.models.classifier import Classifier

ABOUT = About("GSS", passes=15, tiny={"gss.references": 3})
FIRST_SCORE = 0.1
AT_ONCE = 8  # whole gradients held at a time, besides the references'


class Options(BaseOptions):
    """GSS's hyperparameters."""

    references: PositiveInt = 10
    """The number of buffer samples whose gradients an arrival is compared with."""


def sample_gradients(model: Classifier, chunk: Chunk) -> Tensor:
    """Return the unit gradient of each sample, forwarded alone, [n, parameters]."""

    def loss(parameters: dict[str, Tensor], *sample: Tensor) -> Tensor:
        alone = Chunk(*(tensor[None] for tensor in sample))
        return alone.losses(functional_call(model, parameters, alone.x))[0]

    parameters = {name: parameter.detach() for name, parameter in model.named_parameters()}
    gradients = vmap(grad(loss), (None, 0, 0, 0))(parameters, *chunk)
    return functional.normalize(torch.cat([g.flatten(1) for g in gradients.values()], 1))


class GSS(Selector):
    """Gradient-based sample selection.

    A sample's score is 1 plus its largest cosine to the reference gradients, so lower is rarer.
    """

    options: Options

    def setup(self) -> None:
        """Make room for each buffer sample's score."""
        self.scores = np.zeros(self.settings.buffer)

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        """Return each sample's buffer index, or -1 to drop it.

        Once the buffer is full, only a batch that scores below 1 may replace samples, and those
        with high scores are the likeliest to go.
        """
        slots, room = np.full(len(batch), -1), len(self.scores) - buffer.filled
        score, load = FIRST_SCORE, self.model_view.load
        if buffer.filled:
            model, count = self.model_view.proxy(), min(self.options.references, buffer.filled)
            drawn = buffer.at(self.rng.choice(buffer.filled, count, replace=False))
            references, whole = sample_gradients(model, load(drawn)), load(batch)
            parts = torch.autograd.grad(whole.losses(model(whole.x)).mean(), [*model.parameters()])
            direction = functional.normalize(torch.cat([part.flatten() for part in parts]), dim=0)
            score = 1 + float((references @ direction).max())
        if room:
            slots[:room] = buffer.filled + np.arange(min(room, len(batch)))
            self.scores[slots[:room]] = score
        elif score < 1:
            pieces = (load(batch[n : n + AT_ONCE]) for n in range(0, len(batch), AT_ONCE))
            cosines = torch.cat(
                [(sample_gradients(model, p) @ references.T).amax(1) for p in pieces]
            )
            for row, own in enumerate((1 + cosines).clamp(min=1e-12).tolist()):
                odds = np.maximum(self.scores, 1e-12)
                victim = self.rng.choice(len(odds), p=odds / odds.sum())
                if self.rng.random() < odds[victim] / (odds[victim] + own):
                    slots[row], self.scores[victim] = victim, own
        return slots
