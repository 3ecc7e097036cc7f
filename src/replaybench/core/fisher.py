"""Fisher information: at the features, and at the weights with FACIL's running estimate."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from replaybench.core.batches import Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.stepper import repeatable_attention
from replaybench.models.classifier import Classifier


def feature_matrix(features: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """The empirical feature matrix [d, d]: the prediction's Fisher matrix at the features."""
    weights = weights.double()
    logits = features.double() @ weights.T
    odds = (logits if bias is None else logits + bias).softmax(1)
    return weights.T @ (odds.mean(0).diag() - odds.T @ odds / len(odds)) @ weights


class Anchor:
    """The backbone's weights as the last task left them, and how much each one matters."""

    def __init__(self, model: Classifier):
        self._model = model
        self._weights: list[nn.Parameter] = [
            weight for weight in model.backbone.parameters() if weight.requires_grad
        ]
        self.old = self._flat(self._weights).detach()
        self.fisher, self.squares = torch.zeros_like(self.old), torch.zeros_like(self.old)
        self.batches = 0

    def _flat(self, tensors: list) -> Tensor:
        nothing = self._model.head.weight.new_zeros(0)
        return parameters_to_vector([nothing, *(tensor.contiguous() for tensor in tensors)])

    def penalty(self) -> Tensor:
        return (self.fisher * (self._flat(self._weights) - self.old).square()).sum() / 2

    def measure(self, batch: Examples, seen: Tensor) -> None:
        """Add the squared gradient of the batch's mean loss against the model's own guesses."""
        if not self._weights:
            return
        training = self._model.training
        with repeatable_attention(batch.x.is_cuda):
            logits = self._model.eval()(batch.x).masked_fill(~seen, -1e9)
        loss = cross_entropy(logits, logits.argmax(1))
        slopes = torch.autograd.grad(loss, self._weights, allow_unused=True, materialize_grads=True)
        self.squares += self._flat(list(slopes)).square()
        self.batches += 1
        self._model.train(training)

    def settle(self) -> None:
        """At a task's end."""
        self.fisher.lerp_(self.squares / max(1, self.batches), 0.5)
        self.old.copy_(self._flat(self._weights).detach())
        self.squares.zero_()
        self.batches = 0
