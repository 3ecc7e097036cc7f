"""OCS (Yoon et al., arXiv 2106.01085): prefer typical, diverse gradients that are like memory's.

Two bugs of the authors' code are not copied: it discards the new task's ranking, and it takes
the memory's gradient under the current task's mask, which hides the true labels. Where batch
statistics couple the samples, their gradients are that code's only with `exact`.
"""

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from replaybench.core.batches import Batch, Position
from replaybench.core.buffer import Buffer
from replaybench.core.model_view import Chunk
from replaybench.core.staged import Staged
from replaybench.declare import About, BaseOptions, Settings
from replaybench.models.classifier import Classifier
from replaybench.selectors.budgets import class_fair


def work(settings: Settings, samples: float) -> float:
    """Estimate the selection's cost in forward passes."""
    return samples * (20 + 2 * settings.batch_size if settings.options["ocs.exact"] else 20)


ABOUT = About(
    "OCS",
    staged=True,
    pool=2,
    requires=("filtering",),
    work=work,
    tiny={
        "batch_size": 13,
        "epochs": 2,
        "stop_after_task": 3,
        "buffer": 5,
        "ocs.random_batches": 2,
    },
)


class Options(BaseOptions):
    """OCS's hyperparameters."""

    tau: float | None = Field(default=None, ge=0)
    """The weight of likeness to the memory: 1,000, or 10 on an imbalanced stream."""
    random_batches: NonNegativeInt = 100
    """For this many batches of a task's first epoch, train on random samples."""
    exact: bool = False
    """Differentiate each loss through the batch's statistics, at a backward pass per sample."""


def weighted_layers(model: Classifier) -> list[nn.Module]:
    """Return the convolutions and linear layers, whose gradients OCS compares."""
    return [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def flat_gradient(loss: Tensor, model: Classifier) -> Tensor:
    """Return the loss's gradient at those layers' parameters, as one vector."""
    parameters = [p for layer in weighted_layers(model) for p in layer.parameters()]
    parts = torch.autograd.grad(loss, parameters, retain_graph=True)
    return torch.cat([part.flatten() for part in parts])


def exact_gradients(model: Classifier, chunk: Chunk) -> Tensor:
    """Return the gradient of each sample's loss, [n, parameters outside BatchNorm]."""
    return torch.stack([flat_gradient(loss, model) for loss in chunk.losses(model(chunk.x))])


def gradient_shares(model: Classifier, chunk: Chunk) -> Tensor:
    """Return each sample's share of the batch's gradient, [n, parameters outside BatchNorm].

    It takes one backward pass. Without batch statistics, these are the exact gradients.
    """
    layers, seen = weighted_layers(model), {}

    def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        seen[layer] = inputs[0].detach(), output
        return output.clone()  # later operations may work in place

    hooks = [layer.register_forward_hook(note) for layer in layers]
    loss = chunk.losses(model(chunk.x)).sum()
    for hook in hooks:
        hook.remove()

    def share(own: dict[str, Tensor], layer: nn.Module, x: Tensor, upstream: Tensor) -> Tensor:
        return (functional_call(layer, own, x[None]) * upstream).sum()

    shares = []
    upstreams = torch.autograd.grad(loss, [seen[layer][1] for layer in layers])
    for layer, upstream in zip(layers, upstreams, strict=True):
        own = {name: parameter.detach() for name, parameter in layer.named_parameters()}
        shares += vmap(grad(share), (None, None, 0, 0))(
            own, layer, seen[layer][0], upstream
        ).values()
    return torch.cat([part.flatten(1) for part in shares], 1)


def inverse_lengths(rows: Tensor) -> Tensor:
    """Return 1 / norm of each row, which spares a normalised copy of them all."""
    return 1 / rows.norm(dim=1).clamp(min=1e-12)


class OCS(Staged):
    """Online coreset selection, of both training samples and exemplars."""

    options: Options

    def filter(self, batch: Batch, count: int, position: Position, buffer: Buffer) -> Batch | None:
        """Return the best-ranked samples to train on, or None for a random choice."""
        if position.epoch == 0 and position.number < self.options.random_batches:
            return None
        return batch[self.ranking(batch, buffer.contents(before=position.segment))[:count]]

    def shortlist(self, batch: Batch, trained: Batch) -> Batch:
        """Offer the buffer the samples that were trained on."""
        return trained

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return the best-ranked rows of each class, ranked without the memory's term."""
        return class_fair(self.ranking(batch, batch[:0]), batch.labels, count)

    def ranking(self, batch: Batch, memory: Batch) -> np.ndarray:
        """Rank the rows by similarity + diversity + tau * affinity, best first.

        For a sample's gradient g, that is cos(g, the batch's mean) - the mean of cos(g, g') over
        the batch + tau cos(g, the memory's gradient). It is one product of the unit g with `aim`.
        """
        exact = self.options.exact and self.model_view.model.backbone.batch_statistics
        gradients = exact_gradients if exact else gradient_shares
        model, chunks = self.model_view.proxy(kernels=exact), list(self.model_view.chunks(batch))
        total = unit_total = torch.zeros(())
        for _, chunk in chunks:
            scales = inverse_lengths(g := gradients(model, chunk))
            total, unit_total = total + g.sum(0), unit_total + scales @ g
        aim = functional.normalize(total, dim=0) - unit_total / len(batch)
        if len(memory):
            tau = self.options.tau
            tau = (1000 if self.settings.imbalance == 1 else 10) if tau is None else tau
            aim += tau * functional.normalize(self.summed_gradient(memory), dim=0)
        scores = np.empty(len(batch))
        for rows, chunk in chunks:
            if len(chunks) > 1:  # taken again, so that only one chunk's are ever held
                scales = inverse_lengths(g := gradients(model, chunk))
            scores[rows] = (scales * (g @ aim)).cpu().numpy()
        return np.argsort(-scores, kind="stable")

    def summed_gradient(self, batch: Batch) -> Tensor:
        """Return the gradient of the batch's summed loss, as one vector."""
        model, total = self.model_view.proxy(kernels=True), torch.zeros(())
        for _, chunk in self.model_view.chunks(batch):
            total = total + flat_gradient(chunk.losses(model(chunk.x)).sum(), model)
        return total
