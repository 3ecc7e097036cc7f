"""Fisher information of a classifier's prediction, at its features and at its weights."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from replaybench.core.batches import Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.stepper import repeatable_attention
from replaybench.models.classifier import Classifier


def feature_matrix(features: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return the Fisher matrix `[d, d]` at features `[n, d]`, for a linear head `[classes, d]`."""
    weights = weights.double()
    logits = features.double() @ weights.T
    probabilities = (logits if bias is None else logits + bias).softmax(1)
    products = probabilities.T @ probabilities / len(probabilities)
    return weights.T @ (probabilities.mean(0).diag() - products) @ weights


class Anchor:
    """The backbone's weights after the last task, with a running diagonal Fisher estimate."""

    def __init__(self, model: Classifier):
        self._model = model
        self._weights: list[nn.Parameter] = [
            weight for weight in model.backbone.parameters() if weight.requires_grad
        ]
        self.old = self._flat(self._weights).detach()
        self.fisher = torch.zeros_like(self.old)
        self.squares = torch.zeros_like(self.old)  # the sum over this task's measured batches
        self.batches = 0

    def _flat(self, tensors: list) -> Tensor:
        nothing = self._model.head.weight.new_zeros(0)
        return parameters_to_vector([nothing, *(tensor.contiguous() for tensor in tensors)])

    def penalty(self) -> Tensor:
        """Return half the squared distance from the old weights, weighted by the estimate."""
        return (self.fisher * (self._flat(self._weights) - self.old).square()).sum() / 2

    def measure(self, batch: Examples, seen: Tensor) -> None:
        """Add the squared gradient of the batch's mean loss against the model's own predictions."""
        if not self._weights:
            return
        training = self._model.training
        with repeatable_attention(batch.x.is_cuda):
            logits = self._model.eval()(batch.x).masked_fill(~seen, -1e9)
        loss = cross_entropy(logits, logits.argmax(1))
        gradients = torch.autograd.grad(
            loss, self._weights, allow_unused=True, materialize_grads=True
        )
        self.squares += self._flat(list(gradients)).square()
        self.batches += 1
        self._model.train(training)

    def settle(self) -> None:
        """End a task: average its estimate with the earlier one, and store the present weights."""
        self.fisher.lerp_(self.squares / max(1, self.batches), 0.5)
        self.old.copy_(self._flat(self._weights).detach())
        self.squares.zero_()
        self.batches = 0
