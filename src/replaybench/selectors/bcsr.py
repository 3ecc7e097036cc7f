"""BCSR (Hao, Ji and Liu, NeurIPS 2023): sample by weights found through bilevel optimisation.

As in the authors' code, the proxy is in train mode, and the paper's top-K regulariser is off: that
code never differentiates it. Unlike that code, earlier tasks are ranked under their own mask.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.autograd import grad

from replaybench.core.batches import Batch, Position
from replaybench.core.buffer import Buffer
from replaybench.core.staged import Staged
from replaybench.declare import About, BaseOptions
from replaybench.selectors.budgets import class_fair

ABOUT = About(
    "BCSR",
    staged=True,
    pool=2,
    requires=("filtering",),
    passes=120,
    tiny={
        "batch_size": 13,
        "epochs": 2,
        "stop_after_task": 2,
        "bcsr.rounds": 1,
        "bcsr.proxy_lr": 0.1,
    },
)
NEUMANN_TERMS = 3


class Options(BaseOptions):
    """BCSR's hyperparameters."""

    rounds: PositiveInt = 5
    """The number of outer steps on the samples' weights."""
    proxy_lr: float = Field(default=10.0, gt=0)
    """The learning rate of the proxy, a copy of the model, in the inner problem."""
    weight_lr: float = Field(default=10.0, gt=0)
    topk_reg: bool = False


def onto_simplex(v: Tensor) -> Tensor:
    """Return the vector nearest to v that is not negative and sums to 1."""
    ranks = torch.arange(1, len(v) + 1, device=v.device)
    return (v - ((v.sort(descending=True).values.cumsum(0) - 1) / ranks).max()).clamp(min=0)


def hypergradient(
    losses: Callable[[], Tensor], theta: Sequence[Tensor], w: Tensor, eta: float
) -> Tensor:
    """Return the gradient at the weights w [n] of the mean loss at the inner optimum.

    The inverse Hessian is approximated by a Neumann series with step `eta`. `losses` computes the
    samples' losses [n] under the parameters `theta`.
    """
    w = w.detach().requires_grad_()
    v = term = grad(losses().mean(), theta)
    inner = grad((w.softmax(0) * losses()).mean(), theta, create_graph=True)
    for _ in range(NEUMANN_TERMS):
        bent = grad(inner, theta, term, retain_graph=True)
        term = tuple(t - eta * b for t, b in zip(term, bent, strict=True))
        v = tuple(a + t for a, t in zip(v, term, strict=True))
    return -grad(inner, w, v)[0]


def sampled_ranking(w: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Order the rows by drawing without replacement, in proportion to the weights w.

    Zero weights come last. If any weight has diverged, all count alike.
    """
    w = w if np.isfinite(w).all() else np.ones_like(w)
    waits = rng.exponential(size=len(w))
    return np.lexsort((waits / np.where(w > 0, w, 1), w <= 0))


class BCSR(Staged):
    """Selection of both training samples and exemplars by bilevel optimisation."""

    options: Options

    def filter(self, batch: Batch, count: int, position: Position, buffer: Buffer) -> Batch | None:
        """Return the best-ranked samples to train on, or None for a random choice.

        It ranks in a task's last pass and, from the second task on, in every pass but the first.
        """
        if position.last_pass or (position.segment and position.epoch):
            return batch[self.ranking(batch, count)[:count]]
        return None

    def shortlist(self, batch: Batch, trained: Batch) -> Batch:
        """Offer the buffer the samples that were trained on."""
        return trained

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return the best-ranked rows of each class."""
        return class_fair(self.ranking(batch, count), batch.labels, count)

    @torch.no_grad()
    def shrink(self, batch: Batch, count: int, buffer: Buffer) -> np.ndarray:
        """Return the rows of each class of an earlier task that have the lowest loss."""
        chunk = self.model_view.load(batch)
        losses = chunk.losses(self.model_view.proxy(kernels=True).train()(chunk.x))
        return class_fair(losses.argsort(stable=True).cpu().numpy(), batch.labels, count)

    def ranking(self, batch: Batch, wanted: int) -> np.ndarray:
        """Alternate steps of the proxy and of the samples' weights, and rank by the weights."""
        own, chunk = self.options, self.model_view.load(batch)
        proxy = self.model_view.proxy(kernels=True).train()
        theta, w = [*proxy.parameters()], chunk.x.new_full([len(batch)], 1 / len(batch))

        def losses() -> Tensor:
            return chunk.losses(proxy(chunk.x))

        for _ in range(own.rounds):
            for parameter, slope in zip(theta, grad((w * losses()).mean(), theta), strict=True):
                parameter.detach().sub_(slope, alpha=own.proxy_lr)
            h = hypergradient(losses, theta, w, own.proxy_lr)
            if own.topk_reg:
                h[w.topk(wanted).indices] -= 0.1
            w = onto_simplex(w - own.weight_lr * h)
        return sampled_ranking(w.double().cpu().numpy(), self.rng)
