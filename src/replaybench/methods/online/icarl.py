"""iCaRL (Rebuffi et al., arXiv 1611.07725), in the online form of Caccia et al. (2022).

Following their code: the buffer is a reservoir, with no herding; replayed samples are distilled
from the model as it was at the last task switch, their labels unused; and the nearest class mean
is found among unnormalised features.
"""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from replaybench.core.batches import Batch, Examples
from replaybench.core.method import Method
from replaybench.declare import About
from replaybench.models.classifier import Classifier

ABOUT = About(
    "iCaRL",
    defaults={"lr": 0.01},
    fixed={"head": "linear"},
    needs_tasks=True,
    passes=7,
    predicts_with_head=False,
    means_of_buffer=True,
    colour="#e69f00",
)


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the binary cross-entropy of [n, K], summed over classes and averaged over n."""
    total = functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    return total / len(logits)


class ICaRL(Method):
    """Binary cross-entropy with distillation, and a nearest-class-mean classifier."""

    def setup(self) -> None:
        """Make the teacher, and the linear layer that will hold the class means."""
        self.teacher = self.frozen_copy()
        self.nearest_mean = copy.deepcopy(self.teacher.head)

    def begin_segment(self) -> None:
        """Copy the model into the teacher."""
        self.teacher.load_state_dict(self.model.state_dict())

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw a replay batch from earlier tasks, and take one step."""
        replay = self.buffer.draw(self.settings.replay_batch_size, before=self.segment.index)
        return self.update(self.loss, batch, replay)

    def loss(self, incoming: Examples, replay: Examples) -> Tensor:
        """Return BCE(incoming, one-hot labels) + BCE(replay, the teacher's sigmoids)."""
        new, old = self.model.logits_apart(incoming, replay)
        loss = binary_cross_entropy(new, torch.zeros_like(new).scatter(1, incoming.y[:, None], 1))
        if len(old) == 0:
            return loss
        with torch.no_grad():
            targets = self.teacher(replay.x).sigmoid()
        return loss + binary_cross_entropy(old, targets)

    def prepare_to_predict(self) -> None:
        """Compute the buffer's class means, and write them into `nearest_mean`.

        The mean m nearest to features f maximises 2 m.f - |m|^2, which is a linear layer.
        """
        head = self.nearest_mean
        sums, counts = torch.zeros_like(head.weight), torch.zeros_like(head.bias)
        for chunk in self.chunks(self.buffer.contents()):
            members = sums.new_zeros(len(sums), len(chunk.y)).scatter(0, chunk.y[None], 1)
            sums += members @ self.model.features(chunk.x)
            counts += members.sum(1)
        means = sums / counts.clamp(min=1)[:, None]
        head.weight.copy_(2 * means)
        head.bias.copy_((-means.square().sum(1)).masked_fill(counts == 0, -1e30))

    def predict(self, x: Tensor) -> Tensor:
        """Return scores [n, K] that are highest for the nearest class mean."""
        return self.nearest_mean(self.model.features(x))

    def export(self) -> Classifier:
        """Return a copy of the model with the nearest-mean layer as its head."""
        model = self.frozen_copy()
        model.head = self.nearest_mean
        return model

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the cost in forward passes, with one over the buffer for each evaluation."""
        return super().nominal_passes(samples, evaluations) + self.settings.buffer * evaluations
