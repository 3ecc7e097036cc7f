"""Supervised contrastive replay (Mai et al., arXiv 2103.13885), following its code.

A plain and a strongly augmented view of each sample are drawn towards the views of their class,
and the model predicts by the nearest mean of the buffer's classes. After each task comes a
*review*: one more pass over the buffer, at a tenth of the learning rate. The defaults are those of
the paper's configuration files. Unlike the code, a class with no item in the buffer is never
predicted.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import About, BaseOptions, Settings
from replaybench.extend import Batch, Examples, Method, NearestMean, supcon


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if the review is asked for on a stream without task ends."""
    if settings.options["scr.review"] and settings.scenario == "blurry":
        return "scr reviews its buffer when a task ends. Set 'scr.review: false' on this stream."
    return None


ABOUT = About(
    "SCR",
    defaults={
        "replay_batch_size": 100,
        "augment": True,
        "augmentation": "simclr",
        "normalize": "unit",
    },
    predicts_with_head=False,
    means_of_buffer=True,
    needs_images=True,
    refuse=refuse,
    work=lambda s, samples: 6 * samples * (1 + s.replay_batch_size / s.batch_size),
    tiny={"replay_batch_size": 10},
    public_api=True,
    colour="#117733",
)


class Options(BaseOptions):
    """SCR's hyperparameters."""

    temperature: float = Field(default=0.1, gt=0)
    review: bool = True
    """End each task with a pass over the buffer, at a tenth of the rate."""


class SCR(Method):
    """A supervised contrastive loss, and a nearest-class-mean classifier."""

    options: Options

    def setup(self) -> None:
        """Freeze the unused head, and make the projector and the class means."""
        width = self.model.backbone.dimension
        self.model.head.requires_grad_(False)
        self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
        self.nearest_mean = NearestMean(len(self.seen), width)

    def learn(self, batch: Batch) -> None:
        """Take one step on two views of the incoming and a replay batch, if the buffer has any."""
        if len(self.buffer):
            both = self.buffer.draw(self.settings.replay_batch_size) + batch
            self.update(self.loss, both.plain(), both)

    def loss(self, plain: Examples, augmented: Examples) -> Tensor:
        """Return the supervised contrastive loss of both views' normalised projections."""
        views = self.projector(torch.cat(self.model.features_apart(plain, augmented)))
        return supcon(functional.normalize(views), plain.y.repeat(2), self.options.temperature)

    def end_segment(self) -> None:
        """Review the buffer: one shuffled pass at a tenth of the learning rate."""
        if self.options.review and (size := self.settings.replay_batch_size):
            held = self.buffer.contents()[self.rng.permutation(len(self.buffer))]
            self.scale_rates(0.1)
            for end in range(size, len(held) + 1, size):  # a short last batch is dropped
                self.update(self.loss, held[end - size : end].plain(), held[end - size : end])
            self.scale_rates(1)

    def prepare_to_predict(self) -> None:
        """Fit the class means to the buffer."""
        chunks = self.chunks(self.buffer.contents())
        self.nearest_mean.fit((self.model.features(chunk.x), chunk.y) for chunk in chunks)

    def predict(self, x: Tensor) -> Tensor:
        """Return scores [n, K] that are highest for the nearest class mean."""
        return self.nearest_mean(self.model.features(x))
